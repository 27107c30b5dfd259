"""Runs a stream of true shares through the oracle, the publisher and the tracker."""

import math
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from fractions import Fraction

import numpy as np

from hushgram_common.arrays import Floats, Ints
from hushgram_common.clock import to_datetime
from hushgram_common.metrics_file import parse_metric
from hushgram_common.releases import Release, Status
from hushgram_server.lab.streams import Stream
from hushgram_server.lab.tallies import draw_tally
from hushgram_server.publish.lane import Publication
from hushgram_server.publish.measurement import NoiseModel
from hushgram_server.publish.mixture import Mixture, Part
from hushgram_server.publish.seeded import SeededLanes, SeededPublisher
from hushgram_server.track.estimate import Estimate
from hushgram_server.track.tracker import Tracker

_DAY = 86_400
_END_OF_TIME = datetime.max.replace(tzinfo=UTC)


@dataclass(frozen=True)
class Setting:
    devices: int
    epsilon: float
    window: int
    trusted: bool = False  # A curator holds the exact counts, and `epsilon` is the publisher's.


def evaluate(stream: Stream, setting: Setting, seed: int | None = None) -> Iterator[Release]:
    """Check the setting, then yield a release for each row. None depends on a later row."""
    rng = np.random.default_rng(seed)
    model = (_Curator if setting.trusted else _Fleet)(len(stream.bins), setting, rng)
    return _releases(stream, setting.devices, model)


def _releases(stream: Stream, devices: int, model: "_Fleet | _Curator") -> Iterator[Release]:
    size = len(stream.bins)
    tracker = Tracker(stream.bins, _first_gap(stream))
    newest, newest_epoch = Estimate.unknown(size), 0
    for epoch, row in enumerate(stream.counts):
        truth = row / row.sum() if row.any() else np.empty(0)
        fleet = apportion(truth, devices) if row.any() else np.zeros(size, np.int64)
        reports, publication = model.publish(epoch, fleet)
        if publication:
            measured = publication.measurement
            mixture = (
                Mixture([Part(0, stream.bins, devices, model.noise, measured)])
                if measured
                else None
            )
            newest, newest_epoch = tracker.update(epoch, stream.bins, mixture), epoch
        estimate = newest if publication else newest.after(epoch - newest_epoch)
        yield _release(stream, epoch, reports, publication, estimate, truth)


def _first_gap(stream: Stream) -> int | None:
    """The tracker's epoch length. The stream's own comes from all its rows, future ones too."""
    if not stream.starts or len(stream.starts) < 2:
        return None
    return round((stream.starts[1] - stream.starts[0]).total_seconds())


def apportion(shares: Floats, devices: int) -> Ints:
    """Return the whole counts that are nearest to these shares of the devices."""
    counts = np.floor(shares * devices).astype(np.int64)
    largest_remainders = np.argsort(counts - shares * devices, kind="stable")
    counts[largest_remainders[: devices - counts.sum()]] += 1
    return counts


class _Fleet:
    """A metric with default settings. Each epoch's reporters are a fresh sample of the fleet."""

    def __init__(self, size: int, setting: Setting, rng: np.random.Generator) -> None:
        # Buckets are the kind that has no bins beyond the stream's own.
        table = {"kind": "buckets", "edges": list(range(size)), "epoch": "1s"}
        metric = parse_metric(
            "stream", table | {"epsilon": setting.epsilon, "window": setting.window}
        )
        self.noise = NoiseModel.of(metric)
        self._oracle, self._lanes = metric.oracle, SeededLanes(metric, rng.bytes)
        self._stride, self._rng = metric.stride, rng

    def publish(self, epoch: int, fleet: Ints) -> tuple[int, Publication | None]:
        each, extra = divmod(int(fleet.sum()), self._stride)
        reports = each + (epoch % self._stride < extra)
        if not reports:
            return 0, None
        held = self._rng.multivariate_hypergeometric(fleet, reports)
        tally = draw_tally(self._oracle, held, self._rng)
        return reports, self._lanes.publish(epoch, tally, reports)


class _Curator:
    """Every device is counted exactly, in every epoch."""

    def __init__(self, size: int, setting: Setting, rng: np.random.Generator) -> None:
        self.noise = NoiseModel.exact()
        self._publisher = SeededPublisher(size, setting.epsilon, setting.window, rng.bytes)
        self._spends = deque([Fraction(0)] * setting.window)
        self._spent = Fraction(0)

    def publish(self, epoch: int, fleet: Ints) -> tuple[int, Publication | None]:
        release, reports = self._publisher.publish(fleet), int(fleet.sum())
        self._spends.append(release.epsilon_spent)
        self._spent += release.epsilon_spent - self._spends.popleft()
        if not reports:
            return 0, None
        shares = release.counts / reports
        return reports, Publication(shares, release.measurement, release.epsilon_spent, self._spent)


def _release(
    stream: Stream,
    epoch: int,
    reports: int,
    publication: Publication | None,
    estimate: Estimate,
    truth: Floats,
) -> Release:
    start = stream.starts[epoch] if stream.starts else to_datetime(epoch * _DAY)
    length = timedelta(seconds=stream.epoch_seconds or _DAY)
    status = Status.EMPTY
    if publication:
        status = Status.FRESH if publication.measurement else Status.REPEATED
    return Release(
        metric="stream",
        epoch=epoch,
        start=start,
        end=start + min(length, _END_OF_TIME - start),
        status=status,
        reports=reports,
        bins=stream.bins,
        published=tuple(publication.shares.tolist()) if publication else (),
        estimate=tuple(estimate.shares.tolist()),
        low=tuple(estimate.low.tolist()),
        high=tuple(estimate.high.tolist()),
        epsilon_spent=float(publication.epsilon_spent) if publication else 0.0,
        window_spent=float(publication.window_spent) if publication else 0.0,
        truth=tuple(truth.tolist()),
    )


class Errors:
    """Running means over all the bins of the releases that were added."""

    def __init__(self) -> None:
        self.epochs = 0
        self._sums = np.zeros(3)

    def add(self, release: Release) -> None:
        """An empty epoch has nothing published to compare, and is left out."""
        if release.published:
            truth = np.array(release.truth)
            squares = np.square([release.published - truth, release.estimate - truth])
            inside = (release.low <= truth) & (truth <= release.high)
            self._sums += np.mean([*squares, inside], axis=1)
            self.epochs += 1

    @property
    def published(self) -> float:
        """The root mean square error, as is the next."""
        return math.sqrt(self._sums[0] / self.epochs)

    @property
    def estimate(self) -> float:
        return math.sqrt(self._sums[1] / self.epochs)

    @property
    def covered(self) -> float:
        """The part of the truths that lie inside their intervals."""
        return float(self._sums[2] / self.epochs)
