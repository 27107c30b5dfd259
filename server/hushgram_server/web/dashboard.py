"""The live page's routes. They read through `Histograms`, so only what a reader may read.

The page asks for the status every second, and for charts only when a new epoch can be read. It
holds no connection open, so tabs and restarts need no care. Work that grows with bins or epochs
belongs in the functions that `Histograms` is given, which it runs in their turn.
"""

from contextlib import aclosing
from functools import partial
from pathlib import Path

from aiohttp import web

from hushgram_common.kinds import KINDS, Reading
from hushgram_common.releases import MetricInfo, Quantile, Release
from hushgram_server.query.histograms import Histograms, Selection
from hushgram_server.web.answers import Answer
from hushgram_server.web.overview import Overview
from hushgram_server.web.parameters import RANGE, Parameters
from hushgram_server.web.views import (
    FRACTIONS,
    Timeline,
    histogram_view,
    metric_view,
    quantiles_or_none,
)

_STATIC = Path(__file__).parent / "static"
_MAX_LINES = 8


def add_dashboard(app: web.Application, histograms: Histograms) -> None:
    routes = _Routes(histograms)
    app.router.add_get("/", routes.page)
    app.router.add_static("/static", _STATIC)
    app.router.add_get("/api/status", routes.status)
    app.router.add_get("/api/overview", routes.overview)
    app.router.add_get("/api/histogram", routes.histogram)
    app.router.add_get("/api/timeline", routes.timeline)
    app.on_response_prepare.append(_revalidate)


class _Routes:
    def __init__(self, histograms: Histograms) -> None:
        self._histograms = histograms
        self._overview = Overview(histograms)

    async def page(self, request: web.Request) -> web.FileResponse:
        return web.FileResponse(_STATIC / "index.html")

    async def status(self, request: web.Request) -> web.StreamResponse:
        """The page's heartbeat. It is a small query, so large ones cannot pass for an outage."""
        name = Parameters(request, "metric").text("metric")
        answer = Answer(self._histograms, request)

        def encode(metrics: list[MetricInfo]) -> bytes:
            names, view = [metric.name for metric in metrics], None
            if name in names:
                view = metric_view(metrics[names.index(name)], self._histograms.silence(name))
            return answer.json({"now": self._histograms.now(), "names": names, "metric": view})

        return await answer.send(await self._histograms.metrics(encode))

    async def overview(self, request: web.Request) -> web.StreamResponse:
        views, answer = await self._overview.read(), Answer(self._histograms, request)
        body = await self._histograms.call("overview", lambda: answer.json(views()))
        return await answer.send(body)

    async def histogram(self, request: web.Request) -> web.StreamResponse:
        metric, selection = await self._range(Parameters(request, "metric", *RANGE))
        answer = Answer(self._histograms, request)
        find_quantiles = partial(self._quantiles, metric)

        def encode(release: Release, quantiles: list[Quantile]) -> bytes:
            return answer.json(histogram_view(release, quantiles))

        if _length(selection, metric) == 1:  # The tracker's release, and not that epoch's span.
            found = []
            if KINDS[metric.kind].reading is Reading.RANGES:
                found = await self._histograms.span(metric.name, selection, find_quantiles)
            pages = self._histograms.pages(
                metric.name, selection, lambda page: encode(page[-1], found)
            )
            async with aclosing(pages):
                async for body in pages:
                    return await answer.send(body)
        body = await self._histograms.span(
            metric.name, selection, lambda span: encode(span, find_quantiles(span))
        )
        return await answer.send(body)

    async def timeline(self, request: web.Request) -> web.StreamResponse:
        parameters = Parameters(request, "metric", *RANGE, repeated=["bin"])
        metric, selection = await self._range(parameters)
        bins, answer = parameters.texts("bin", _MAX_LINES), Answer(self._histograms, request)
        timeline = Timeline(bins, metric.kind, _length(selection, metric))
        body = await self._histograms.fold(
            metric.name, selection, timeline.add, lambda: answer.json(timeline.view())
        )
        return await answer.send(body)

    def _quantiles(self, metric: MetricInfo, span: Release) -> list[Quantile]:
        if KINDS[metric.kind].reading is not Reading.RANGES:
            return []
        return quantiles_or_none(self._histograms.quantiles_of(metric.name, FRACTIONS), span)

    async def _range(self, parameters: Parameters) -> tuple[MetricInfo, Selection]:
        metric = await self._histograms.metric(parameters.text("metric"))
        return metric, parameters.selection(metric)


def _length(selection: Selection, metric: MetricInfo) -> int:
    """How many of the selected epochs can be read."""
    first = metric.first_epoch if selection.first_epoch is None else selection.first_epoch
    last = metric.last_epoch if selection.last_epoch is None else selection.last_epoch
    readable = min(last, metric.last_epoch) - max(first, metric.first_epoch) + 1
    return min(readable, selection.last or readable)


async def _revalidate(request: web.Request, response: web.StreamResponse) -> None:
    """Without this, a browser may run the scripts of an older server against a newer one."""
    response.headers.setdefault("Cache-Control", "private, no-cache")
