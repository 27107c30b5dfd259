"""The live dashboard's routes. They read through `Histograms`, so only what a reader may read.

The page asks for the list of metrics every second, and for charts only when a new epoch can be
read. It holds no connection open, so tabs and restarts need no care. Work that grows with bins or
epochs belongs in the functions that `Histograms` is given, which it runs in their turn.
"""

import gzip
import io
import json
import re
from collections.abc import Callable
from contextlib import aclosing, suppress
from pathlib import Path

from aiohttp import web

from hushgram_common.errors import HushgramError, InputError, NotFoundError
from hushgram_common.kinds import KINDS, Reading
from hushgram_common.releases import CsvWriter, MetricInfo, Quantile, Release
from hushgram_server.query.histograms import Histograms, Selection
from hushgram_server.web.sending import hang_up, send, send_part
from hushgram_server.web.views import Timeline, histogram_view, metric_view

_STATIC = Path(__file__).parent / "static"
_QUANTILES = (0.1, 0.25, 0.5, 0.75, 0.9)
_MAX_LINES = 8
_GZIP_LEVEL = 6


def add_dashboard(app: web.Application, histograms: Histograms) -> None:
    routes = _Routes(histograms)
    app.router.add_get("/", routes.page)
    app.router.add_static("/static", _STATIC)
    app.router.add_get("/api/metrics", routes.metrics)
    app.router.add_get("/api/histogram", routes.histogram)
    app.router.add_get("/api/timeline", routes.timeline)
    app.router.add_get("/api/csv", routes.csv, allow_head=False)
    app.on_response_prepare.append(_revalidate)


class _Routes:
    def __init__(self, histograms: Histograms) -> None:
        self._histograms = histograms

    async def page(self, request: web.Request) -> web.FileResponse:
        return web.FileResponse(_STATIC / "index.html")

    async def metrics(self, request: web.Request) -> web.StreamResponse:
        body = await self._histograms.metrics(
            lambda metrics: _json(request, [metric_view(metric) for metric in metrics])
        )
        return await self._send_json(request, body)

    async def histogram(self, request: web.Request) -> web.StreamResponse:
        metric, selection = await self._metric(request), _selection(request)
        find_quantiles = self._quantiles(metric)

        def encode(release: Release, quantiles: list[Quantile]) -> bytes:
            return _json(request, histogram_view(release, metric.kind, quantiles))

        if _length(selection, metric) == 1:
            found = []
            if KINDS[metric.kind].reading is Reading.RANGES:
                found = await self._histograms.span(metric.name, selection, find_quantiles)
            pages = self._histograms.pages(
                metric.name, selection, lambda page: encode(page[-1], found)
            )
            async with aclosing(pages):
                async for body in pages:
                    return await self._send_json(request, body)
        body = await self._histograms.span(
            metric.name, selection, lambda span: encode(span, find_quantiles(span))
        )
        return await self._send_json(request, body)

    async def timeline(self, request: web.Request) -> web.StreamResponse:
        metric, selection = await self._metric(request), _selection(request)
        timeline = Timeline(_lines(request), metric.kind, _length(selection, metric))
        body = await self._histograms.fold(
            metric.name, selection, timeline.add, lambda: _json(request, timeline.view())
        )
        return await self._send_json(request, body)

    async def csv(self, request: web.Request) -> web.StreamResponse:
        name, table = request.query.get("metric", ""), _Table()
        parts = self._histograms.pages(name, _selection(request), table.text_of)
        async with aclosing(parts):
            # The first page comes before the headers, so that a refusal still gets its own status.
            part = await anext(parts, b"") or table.text_of([])
            response = web.StreamResponse()
            response.content_type, response.charset = "text/csv", "utf-8"
            # The name is a served metric's by now, and those hold nothing that needs quoting.
            response.headers["Content-Disposition"] = f'attachment; filename="{name}.csv"'
            try:
                while part:
                    await send_part(self._histograms.replies, request, response, part)
                    del part  # Or it would be held, uncounted, while the next awaits its turn.
                    part = await anext(parts, b"")
            except (HushgramError, ConnectionError):
                hang_up(request)  # The only way left to say that the file is not whole.
        return response

    def _quantiles(self, metric: MetricInfo) -> Callable[[Release], list[Quantile]]:
        if KINDS[metric.kind].reading is not Reading.RANGES:
            return lambda _: []
        find = self._histograms.quantiles_of(metric.name, _QUANTILES)

        def find_if_any(span: Release) -> list[Quantile]:
            with suppress(NotFoundError):  # No device has a value.
                return find(span)
            return []

        return find_if_any

    async def _metric(self, request: web.Request) -> MetricInfo:
        return await self._histograms.metric(request.query.get("metric", ""))

    async def _send_json(self, request: web.Request, body: bytes) -> web.StreamResponse:
        headers = {"Content-Type": "application/json", "Vary": "Accept-Encoding"}
        if _takes_gzip(request):
            headers["Content-Encoding"] = "gzip"
        return await send(self._histograms.replies, request, body, headers)


class _Table:
    """The CSV in pieces. The header comes with the first one."""

    def __init__(self) -> None:
        self._buffer = io.StringIO(newline="")
        self._writer = CsvWriter(self._buffer)

    def text_of(self, page: list[Release]) -> bytes:
        for release in page:
            self._writer.write(release)
        text = self._buffer.getvalue()
        self._buffer.seek(0)
        self._buffer.truncate()
        return text.encode()


def _selection(request: web.Request) -> Selection:
    names = ("last", "first_epoch", "last_epoch")
    return Selection(
        **{name: _whole(name, request.query[name]) for name in names if name in request.query}
    )


def _length(selection: Selection, metric: MetricInfo) -> int:
    """How many of the selected epochs can be read."""
    first = metric.first_epoch if selection.first_epoch is None else selection.first_epoch
    last = metric.last_epoch if selection.last_epoch is None else selection.last_epoch
    readable = min(last, metric.last_epoch) - max(first, metric.first_epoch) + 1
    return min(readable, selection.last or readable)


def _lines(request: web.Request) -> list[str]:
    names = request.query.getall("bin", [])
    if len(names) > _MAX_LINES:
        raise InputError(f"give at most {_MAX_LINES} bins")
    return names


def _whole(name: str, text: str) -> int:
    if not re.fullmatch(r"-?[0-9]{1,15}", text):
        raise InputError(f"{name} must be a whole number of at most 15 digits")
    return int(text)


def _json(request: web.Request, view: object) -> bytes:
    body = json.dumps(view, separators=(",", ":")).encode()
    return gzip.compress(body, _GZIP_LEVEL, mtime=0) if _takes_gzip(request) else body


def _takes_gzip(request: web.Request) -> bool:
    return "gzip" in request.headers.get("Accept-Encoding", "")


async def _revalidate(request: web.Request, response: web.StreamResponse) -> None:
    """Without this, a browser may run the scripts of an older server against a newer one."""
    response.headers.setdefault("Cache-Control", "private, no-cache")
