"""Releases cut down to what the charts draw, as JSON. The dashboard and the report share these."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from typing import Any

import numpy as np

from hushgram_common.arrays import Floats
from hushgram_common.kinds import KINDS, Reading
from hushgram_common.releases import (
    LIMITS_OF_A_MERGE,
    MetricInfo,
    Quantile,
    Release,
    Status,
    VersionInfo,
)

View = dict[str, Any]

MAX_POINTS = 500  # About one for every two pixels of a wide chart.
_LABELS_SHOWN = 3
_FIELDS = ("estimate", "low", "high", "truth")
_STATUSES = (Status.FRESH, Status.REPEATED, Status.EMPTY, Status.LOST)


def metric_view(metric: MetricInfo) -> View:
    return {
        "name": metric.name,
        "description": metric.description,
        "kind": metric.kind,
        "reading": KINDS[metric.kind].reading,
        "bins": len(metric.bins),
        "oracle": metric.oracle,
        "epsilon": metric.epsilon,
        "publishEpsilon": metric.publish_epsilon,
        "window": metric.window,
        "stride": metric.stride,
        "epochSeconds": metric.epoch_seconds,
        "retired": metric.retired,
        "firstEpoch": metric.first_epoch,
        "lastEpoch": metric.last_epoch,
        "nextRelease": metric.next_release and metric.next_release.timestamp(),
        "decoys": metric.decoys,
        "versions": [_version_view(version) for version in metric.versions],
        "limitsOfAMerge": LIMITS_OF_A_MERGE,
    }


def _version_view(version: VersionInfo) -> View:
    return asdict(version) | {"lacks": version.lacks[:_LABELS_SHOWN], "lacking": len(version.lacks)}


def histogram_view(release: Release, kind: str, quantiles: Sequence[Quantile]) -> View:
    return {
        "start": release.start.timestamp(),
        "end": release.end.timestamp(),
        "status": release.status,
        "reports": release.reports,
        "bins": release.bins,
        "estimate": _numbers(np.array(release.estimate), kind),
        "low": _numbers(np.array(release.low), kind),
        "high": _numbers(np.array(release.high), kind),
        "quantiles": [asdict(quantile) for quantile in quantiles],
        "versions": [asdict(version) for version in release.versions],
    }


class Timeline:
    """Some bins over `epochs` releases, added in order. Past MAX_POINTS, points are averages."""

    def __init__(self, bins: Sequence[str], kind: str, epochs: int) -> None:
        self._bins = bins
        self._kind = kind
        self._step = max(1, math.ceil(epochs / MAX_POINTS))
        self._points: list[_Point] = []
        self._room = 0
        self._known_bins: tuple[str, ...] = ()
        self._positions: list[int | None] = []

    def add(self, releases: Iterable[Release]) -> None:
        for release in releases:
            if not self._room:
                # Points start at multiples of the step, so they stay put as a live chart slides.
                self._room = self._step - (0 if self._points else release.epoch % self._step)
                self._points.append(_Point(release, len(self._bins)))
            self._room -= 1
            self._points[-1].add(release, self._values(release))

    def view(self) -> View:
        points = self._points
        means = np.array([point.means() for point in points])
        means = means.reshape(len(points), len(_FIELDS), len(self._bins))
        return {
            "step": self._step,
            "points": [point.view() for point in points],
            "series": [
                {"bin": name}
                | {
                    field: _numbers(means[:, row, column], self._kind)
                    for row, field in enumerate(_FIELDS)
                    if field != "truth" or not np.isnan(means[:, row, column]).all()
                }
                for column, name in enumerate(self._bins)
            ],
        }

    def _values(self, release: Release) -> Floats:
        """One row for each field, with NaN where the release has nothing to draw."""
        if release.bins != self._known_bins:  # Other versions have reported.
            position = {name: index for index, name in enumerate(release.bins)}
            self._positions = [position.get(name) for name in self._bins]
            self._known_bins = release.bins
        # An epoch without reports only carries an older estimate, or a blind guess, forward.
        measured = (release.estimate, release.low, release.high) if release.reports else ((),) * 3
        return np.array(
            [
                [row[index] if row and index is not None else math.nan for index in self._positions]
                for row in (*measured, release.truth)
            ]
        )


class _Point:
    """Consecutive releases that share one place on the time axis."""

    def __init__(self, release: Release, bins: int) -> None:
        self._first = self._last = release.epoch
        self._start = self._end = release.start
        self._statuses = dict.fromkeys(_STATUSES, 0)
        self._reports = 0
        self._epsilon_spent = self._window_spent = 0.0
        self._sums = np.zeros((len(_FIELDS), bins))
        self._counts = np.zeros((len(_FIELDS), bins))

    def add(self, release: Release, values: Floats) -> None:
        self._last, self._end = release.epoch, release.end
        self._statuses[release.status] += 1
        self._reports += release.reports
        self._epsilon_spent = max(self._epsilon_spent, release.epsilon_spent)
        self._window_spent = max(self._window_spent, release.window_spent)
        known = ~np.isnan(values)
        self._sums += np.where(known, values, 0)
        self._counts += known

    def means(self) -> Floats:
        return self._sums / np.where(self._counts, self._counts, np.nan)

    def view(self) -> View:
        return {
            "first": self._first,
            "last": self._last,
            "start": self._start.timestamp(),
            "end": self._end.timestamp(),
            "reports": self._reports,
            "epsilonSpent": round(self._epsilon_spent, 6),
            "windowSpent": round(self._window_spent, 6),
            **{status.value: count for status, count in self._statuses.items()},
        }


def _numbers(values: Floats, kind: str) -> list[float | None]:
    """Six decimals of a share are more than a screen shows. A mean has no such scale."""
    rounded = values if KINDS[kind].reading is Reading.NUMBER else values.round(6)
    return [value if math.isfinite(value) else None for value in rounded.tolist()]
