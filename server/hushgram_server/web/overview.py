"""What the front page shows of each metric."""

from collections.abc import Callable
from dataclasses import asdict
from functools import partial

from hushgram_common.kinds import KINDS, Reading
from hushgram_common.releases import MetricInfo, Release
from hushgram_server.query.histograms import Histograms, Selection
from hushgram_server.web.digests import Digests, read_newest
from hushgram_server.web.views import Timeline, View, brief_view, largest, quantiles_or_none

_TOP_BINS = 3
_FRACTIONS = (0.5, 0.9)
_LINE_EPOCHS = 30
_LINE_CELLS = 100_000
_READING_SECONDS = 1.0  # Then the page gets what there is, and the rest when it asks again.


class Overview:
    def __init__(self, histograms: Histograms) -> None:
        self._histograms = histograms
        self._digests = Digests[View]()

    async def read(self) -> Callable[[], list[View]]:
        """Return what makes the views."""
        metrics = await self._histograms.metrics(list)
        glances = await self._digests.of(metrics, self._glance, seconds=_READING_SECONDS)
        silences = [self._histograms.silence(metric.name) for metric in metrics]
        return lambda: [
            brief_view(metric, silence) | glances.get(metric.name, {})
            for metric, silence in zip(metrics, silences, strict=True)
        ]

    async def _glance(self, metric: MetricInfo) -> View:
        newest = await read_newest(self._histograms, metric, partial(self._headline, metric))
        if newest is None:
            return {}
        epochs = min(_LINE_EPOCHS, max(1, _LINE_CELLS // len(metric.bins)))
        line = Timeline([newest["top"][0]["name"]], metric.kind, epochs)
        recent = Selection(last=epochs)
        (series,) = await self._histograms.fold(metric.name, recent, line.add, line.series)
        return newest | {"line": series}

    def _headline(self, metric: MetricInfo, release: Release) -> View:
        reading, quantiles = KINDS[metric.kind].reading, []
        first, *others = largest(release, _TOP_BINS)
        shown = [first, *(place for place in others if release.low[place] > 0)]
        if reading is Reading.YES_OR_NO:
            shown = [release.bins.index("true")]
        elif reading is Reading.RANGES:
            find = self._histograms.quantiles_of(metric.name, _FRACTIONS)
            quantiles = [asdict(quantile) for quantile in quantiles_or_none(find, release)]
        return {"top": [_figures(release, place) for place in shown], "quantiles": quantiles}


def _figures(release: Release, place: int) -> View:
    numbers = {field: getattr(release, field)[place] for field in ("estimate", "low", "high")}
    return {"name": release.bins[place], **numbers}
