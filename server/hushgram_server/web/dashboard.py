"""The live dashboard's routes. They read through `Histograms`, so only what a reader may read.

The page asks for the list of metrics every second, and for charts only when a new epoch can be
read. It holds no connection open, so tabs and restarts need no care. Work that grows with bins or
epochs goes to a thread, one page at a time, because uploads share this event loop.
"""

import asyncio
import io
import json
import re
from collections.abc import Callable
from contextlib import aclosing, suppress
from pathlib import Path

from aiohttp import web

from hushgram_common.errors import HushgramError, InputError, NotFoundError
from hushgram_common.kinds import KINDS, Reading
from hushgram_common.metrics_file import find_metric
from hushgram_common.releases import CsvWriter, MetricInfo, Quantile, Release
from hushgram_server.query.histograms import Histograms, Selection
from hushgram_server.web.views import Timeline, histogram_view, metric_view

_STATIC = Path(__file__).parent / "static"
_QUANTILES = (0.1, 0.25, 0.5, 0.75, 0.9)
_MAX_LINES = 8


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

    async def metrics(self, request: web.Request) -> web.Response:
        metrics = await self._histograms.metrics()
        return await _json(lambda: [metric_view(metric) for metric in metrics])

    async def histogram(self, request: web.Request) -> web.Response:
        metric, selection = await self._metric(request), _selection(request)
        # Asked together, these two share one reading of the span.
        release, quantiles = await asyncio.gather(
            self._release_or_span(metric, selection), self._quantiles(metric, selection)
        )
        return await _json(lambda: histogram_view(release, metric.kind, quantiles))

    async def timeline(self, request: web.Request) -> web.Response:
        metric, selection = await self._metric(request), _selection(request)
        timeline = Timeline(_lines(request), metric.kind, _length(selection, metric))
        async with aclosing(self._histograms.pages(metric.name, selection)) as pages:
            async for page in pages:
                if request.transport is None:  # The reader has moved on to another chart.
                    return web.Response()
                await asyncio.to_thread(timeline.add, page)
        return await _json(timeline.view)

    async def csv(self, request: web.Request) -> web.StreamResponse:
        name = request.query.get("metric", "")
        table = _Table()
        async with aclosing(self._histograms.pages(name, _selection(request))) as pages:
            # The first page comes before the headers, so that a refusal still gets its own status.
            page: list[Release] = await anext(pages, [])
            response = web.StreamResponse()
            response.content_type, response.charset = "text/csv", "utf-8"
            # The name is a served metric's by now, and those hold nothing that needs quoting.
            response.headers["Content-Disposition"] = f'attachment; filename="{name}.csv"'
            await response.prepare(request)
            try:
                await response.write(await asyncio.to_thread(table.text_of, page))
                async for page in pages:
                    await response.write(await asyncio.to_thread(table.text_of, page))
            except (HushgramError, ConnectionError):
                # A broken connection is the only way left to say that the file is not whole.
                if request.transport:
                    request.transport.abort()
        return response

    async def _release_or_span(self, metric: MetricInfo, selection: Selection) -> Release:
        if _length(selection, metric) == 1:
            async with aclosing(self._histograms.pages(metric.name, selection)) as pages:
                async for page in pages:
                    return page[-1]
        return await self._histograms.span(metric.name, selection)

    async def _quantiles(self, metric: MetricInfo, selection: Selection) -> list[Quantile]:
        if KINDS[metric.kind].reading is Reading.RANGES:
            with suppress(NotFoundError):  # No device has a value.
                return await self._histograms.quantiles(metric.name, selection, _QUANTILES)
        return []

    async def _metric(self, request: web.Request) -> MetricInfo:
        metrics = {metric.name: metric for metric in await self._histograms.metrics()}
        return find_metric(metrics, request.query.get("metric", ""))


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


async def _json(make: Callable[[], object]) -> web.Response:
    body = await asyncio.to_thread(lambda: json.dumps(make(), separators=(",", ":")).encode())
    response = web.Response(body=body, content_type="application/json", zlib_executor_size=2**14)
    response.enable_compression()
    return response


async def _revalidate(request: web.Request, response: web.StreamResponse) -> None:
    """Without this, a browser may run the scripts of an older server against a newer one."""
    response.headers.setdefault("Cache-Control", "private, no-cache")
