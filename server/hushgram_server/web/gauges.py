"""The newest release of each metric, in Prometheus' text format."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import NamedTuple

from prometheus_client import generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from hushgram_common.releases import MetricInfo, Release
from hushgram_server.query.histograms import Histograms
from hushgram_server.web.digests import Digests, read_newest
from hushgram_server.web.views import largest

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
MAX_BINS = 5_000  # In one answer. Each takes three series.
MAX_BINS_OF_A_METRIC = 100

_OF_A_BIN = {
    "estimate": "A bin's estimate in the newest release.",
    "low": "The low end of its 95% interval.",
    "high": "The high end of its 95% interval.",
}
_OF_A_METRIC = {
    "end_seconds": "Unix time at which the newest release's epoch ends.",
    "reports": "The reports in the newest release.",
    "bins_left_out": "How many smaller bins have no series.",
}


class _Bin(NamedTuple):
    name: str
    estimate: float
    low: float
    high: float


class _Newest(NamedTuple):
    bins: list[_Bin]
    end_seconds: float
    reports: int
    bins_left_out: int


class Gauges:
    def __init__(self, histograms: Histograms) -> None:
        self._histograms = histograms
        self._digests = Digests[_Newest | None]()

    async def read(self, metrics: Sequence[MetricInfo]) -> Callable[[], bytes]:
        """Return what writes the text. The metrics share the room equally."""
        room = min(MAX_BINS_OF_A_METRIC, MAX_BINS // max(1, len(metrics)))
        live = [metric for metric in metrics if not metric.retired]
        read = partial(read_newest, self._histograms, digest=partial(_cut, room=room))
        newest = await self._digests.of(live, read, variant=room)
        silent = {metric.name: len(self._histograms.silence(metric.name)) for metric in live}
        return partial(generate_latest, _Families(newest, silent))


def _cut(release: Release, room: int) -> _Newest:
    kept = largest(release, room)
    if len(kept) < len(release.bins):
        # Among many bins, noise would lift other ones each time, and each would start a series.
        kept = [index for index in kept if release.low[index] > 0]
    columns = release.bins, release.estimate, release.low, release.high
    bins = [_Bin._make(column[index] for column in columns) for index in kept if release.reports]
    return _Newest(bins, release.end.timestamp(), release.reports, len(release.bins) - len(bins))


class _Families(Collector):
    def __init__(self, newest: dict[str, _Newest | None], silent: dict[str, int]) -> None:
        self._newest = {name: each for name, each in sorted(newest.items()) if each}
        self._silent = silent

    def collect(self) -> Iterable[GaugeMetricFamily]:
        for field, text in _OF_A_BIN.items():
            family = GaugeMetricFamily(f"hushgram_release_{field}", text, labels=["metric", "bin"])
            for name, newest in self._newest.items():
                for each in newest.bins:
                    family.add_metric([name, each.name], getattr(each, field))
            yield family
        for field, text in _OF_A_METRIC.items():
            values = {name: getattr(newest, field) for name, newest in self._newest.items()}
            yield _by_metric(f"hushgram_release_{field}", text, values)
        text = "Epochs since the newest release that ended without a report."
        yield _by_metric("hushgram_silent_epochs", text, self._silent)


def _by_metric(name: str, text: str, values: dict[str, int]) -> GaugeMetricFamily:
    family = GaugeMetricFamily(name, text, labels=["metric"])
    for metric, value in values.items():
        family.add_metric([metric], value)
    return family
