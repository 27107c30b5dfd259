"""Quantiles of a `buckets` metric, among the devices that have a value."""

from collections.abc import Sequence

import numpy as np

from hushgram_common.arrays import Floats
from hushgram_common.errors import InputError, NotFoundError
from hushgram_common.limits import MAX_QUANTILES
from hushgram_common.metrics import Metric
from hushgram_common.releases import Quantile, Release


def bucket_edges(metric: Metric) -> tuple[float, ...]:
    if not metric.kind.quantile_edges:
        raise InputError(f'metric "{metric.name}" is a {metric.kind.name}; quantiles need buckets')
    return metric.kind.quantile_edges


def quantiles(
    edges: Sequence[float], release: Release, fractions: Sequence[float]
) -> list[Quantile]:
    if not 0 < len(fractions) <= MAX_QUANTILES or not all(0 <= f <= 1 for f in fractions):
        raise InputError(f"ask for 1 to {MAX_QUANTILES:,} fractions from 0 to 1, like 0.5")
    # Signed shares, because estimates are never negative: their noise would pile up in a tail.
    shares = np.array(release.published or release.estimate)[:-1]
    total = shares.sum()
    if total <= 0:
        raise NotFoundError(f'metric "{release.metric}": no device seems to have a value')
    below = _running_sum(shares) / total
    margin = _margin(release, np.clip(below, 0, 1)) / total
    middle = (_rising_above(below) + _rising_below(below)) / 2
    most, least = _rising_above(below + margin), _rising_below(below - margin)
    # The interval takes whole buckets, since nothing says where values lie inside one.
    return [
        Quantile(
            fraction,
            estimate=_crossing(edges, middle, fraction),
            low=edges[_bucket(most, fraction)],
            high=edges[_bucket(least, fraction) + 1],
        )
        for fraction in fractions
    ]


def _margin(release: Release, below: Floats) -> Floats:
    """The fraction below an edge is L / (L + R), for the sums of shares on its left and right."""
    estimate, low, high = np.array([release.estimate, release.low, release.high])
    squares = np.maximum(high - estimate, estimate - low)[:-1] ** 2
    # Where tallies have a fixed sum, errors oppose each other, which adds at most this factor.
    left = _running_sum(squares) * len(estimate) / (len(estimate) - 1)
    return np.asarray(np.sqrt((1 - below) ** 2 * left + below**2 * (left[-1] - left)))


def _running_sum(values: Floats) -> Floats:
    return np.concatenate(([0.0], np.cumsum(values)))


def _rising_above(curve: Floats) -> Floats:
    return np.maximum.accumulate(np.clip(curve, 0, 1))


def _rising_below(curve: Floats) -> Floats:
    return np.minimum.accumulate(np.clip(curve, 0, 1)[::-1])[::-1]


def _bucket(curve: Floats, fraction: float) -> int:
    """Return the bucket in which a curve that rises from 0 to 1 over the edges reaches it."""
    inside = min(max(fraction, 1e-9), 1 - 1e-9)  # The ends skip empty buckets.
    return int(np.searchsorted(curve[1:-1], inside))


def _crossing(edges: Sequence[float], curve: Floats, fraction: float) -> float:
    pair = slice(bucket := _bucket(curve, fraction), bucket + 2)
    return float(np.interp(fraction, curve[pair], edges[pair]))
