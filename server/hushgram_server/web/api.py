"""The routes for programs, which docs/http.md describes."""

import io
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from dataclasses import asdict
from typing import Any

from aiohttp import web

from hushgram_common import limits
from hushgram_common.clock import Epochs, to_datetime
from hushgram_common.errors import HushgramError
from hushgram_common.metrics_file import find_metric
from hushgram_common.releases import CsvWriter, MetricInfo, Release
from hushgram_server.query.histograms import Histograms, Selection
from hushgram_server.web.answers import Answer, to_json
from hushgram_server.web.gauges import CONTENT_TYPE, Gauges
from hushgram_server.web.parameters import RANGE, Parameters
from hushgram_server.web.sending import hang_up, send_part

_QUARTILES = (0.25, 0.5, 0.75)


def add_api(app: web.Application, histograms: Histograms) -> None:
    routes = _Routes(histograms)
    app.router.add_get("/api/metrics", routes.metrics)
    app.router.add_get("/api/csv", routes.csv, allow_head=False)
    app.router.add_get("/api/json", routes.json, allow_head=False)
    app.router.add_get("/api/span", routes.span)
    app.router.add_get("/api/quantiles", routes.quantiles)
    app.router.add_get("/api/prometheus", routes.prometheus)


class _Routes:
    def __init__(self, histograms: Histograms) -> None:
        self._histograms = histograms
        self._gauges = Gauges(histograms)

    async def metrics(self, request: web.Request) -> web.StreamResponse:
        metrics, answer = await self._named_or_all(request), Answer(self._histograms, request)
        body = await self._histograms.call("list", lambda: answer.json([*map(_listed, metrics)]))
        return await answer.send(body)

    async def csv(self, request: web.Request) -> web.StreamResponse:
        name, selection = await self._range(Parameters(request, "metric", *RANGE))
        table = _CsvTable()
        # A metric's name holds nothing that needs quoting.
        headers = {
            "Content-Type": "text/csv; charset=utf-8",
            "Content-Disposition": f'attachment; filename="{name}.csv"',
        }
        parts = self._histograms.pages(name, selection, table.part)
        return await self._stream(request, headers, parts, table.end)

    async def json(self, request: web.Request) -> web.StreamResponse:
        name, selection = await self._range(Parameters(request, "metric", *RANGE))
        table = _JsonTable()
        parts = self._histograms.pages(name, selection, table.part)
        return await self._stream(request, {"Content-Type": "application/json"}, parts, table.end)

    async def span(self, request: web.Request) -> web.StreamResponse:
        name, selection = await self._range(Parameters(request, "metric", *RANGE))
        answer = Answer(self._histograms, request)
        body = await self._histograms.span(name, selection, lambda span: answer.json(span.rows()))
        return await answer.send(body)

    async def quantiles(self, request: web.Request) -> web.StreamResponse:
        parameters = Parameters(request, "metric", *RANGE, "fractions")
        name, selection = await self._range(parameters)
        find = self._histograms.quantiles_of(name, parameters.numbers("fractions") or _QUARTILES)
        answer = Answer(self._histograms, request)
        body = await self._histograms.span(
            name, selection, lambda span: answer.json([*map(asdict, find(span))])
        )
        return await answer.send(body)

    async def prometheus(self, request: web.Request) -> web.StreamResponse:
        expose = await self._gauges.read(await self._named_or_all(request))
        answer = Answer(self._histograms, request, CONTENT_TYPE)
        body = await self._histograms.call("gauges", lambda: answer.packed(expose()))
        return await answer.send(body)

    async def _range(self, parameters: Parameters) -> tuple[str, Selection]:
        metric = await self._histograms.metric(parameters.text("metric"))
        return metric.name, parameters.selection(metric)

    async def _named_or_all(self, request: web.Request) -> list[MetricInfo]:
        names = Parameters(request, repeated=["metric"]).texts("metric", limits.MAX_METRICS)
        metrics = await self._histograms.metrics(lambda found: {each.name: each for each in found})
        return [find_metric(metrics, name) for name in names or metrics]

    async def _stream(
        self,
        request: web.Request,
        headers: dict[str, str],
        parts: AsyncGenerator[bytes, None],
        end: Callable[[], bytes],
    ) -> web.StreamResponse:
        response, replies = web.StreamResponse(headers=headers), self._histograms.replies
        async with aclosing(parts):
            # The first page comes before the headers, so that a refusal still gets its own status.
            part = await anext(parts, b"")
            try:
                while part:
                    await send_part(replies, request, response, part)
                    del part  # Or it would be held, uncounted, while the next awaits its turn.
                    part = await anext(parts, b"")
                await send_part(replies, request, response, end())
            except (HushgramError, ConnectionError):
                hang_up(request)  # The only way left to say that the file is not whole.
        return response


class _CsvTable:
    """The header comes with the first part, or alone at the end."""

    def __init__(self) -> None:
        self._buffer = io.StringIO(newline="")
        self._writer = CsvWriter(self._buffer)

    def part(self, page: list[Release]) -> bytes:
        for release in page:
            self._writer.write(release)
        text = self._buffer.getvalue()
        self._buffer.seek(0)
        self._buffer.truncate()
        return text.encode()

    def end(self) -> bytes:
        return self.part([])


class _JsonTable:
    """One array of rows."""

    def __init__(self) -> None:
        self._is_open = False

    def part(self, page: list[Release]) -> bytes:
        rows = to_json([row for release in page for row in release.rows()])[1:-1]
        before, self._is_open = "," if self._is_open else "[", True
        return (before + rows).encode()

    def end(self) -> bytes:
        return b"]\n" if self._is_open else b"[]\n"


def _listed(metric: MetricInfo) -> dict[str, Any]:
    kept = ("name", "description", "kind", "epsilon", "window", "epoch_seconds", "retired")
    epochs, has_releases = Epochs(metric.epoch_seconds), metric.first_epoch <= metric.last_epoch
    return {field: getattr(metric, field) for field in kept} | {
        "bins": len(metric.bins),
        "released_from": to_datetime(epochs.start(metric.first_epoch)) if has_releases else None,
        "released_until": to_datetime(epochs.end(metric.last_epoch)) if has_releases else None,
        "next_release": metric.next_release,
    }
