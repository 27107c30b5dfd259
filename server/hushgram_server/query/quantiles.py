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


def check_fractions(fractions: Sequence[float]) -> None:
    if not 0 < len(fractions) <= MAX_QUANTILES or not all(0 <= f <= 1 for f in fractions):
        raise InputError(f"ask for 1 to {MAX_QUANTILES:,} fractions from 0 to 1, like 0.5")


def quantiles(
    edges: Sequence[float], release: Release, fractions: Sequence[float]
) -> list[Quantile]:
    check_fractions(fractions)
    # Signed shares, because estimates are never negative: their noise would pile up in a tail.
    shares = np.array(release.published or release.estimate)[:-1]
    total = shares.sum()
    if total <= 0:
        raise NotFoundError(f'metric "{release.metric}": no device seems to have a value')
    below = _running_sum(shares) / total
    middle = (_rising_above(below) + _rising_below(below)) / 2
    margins = _margins(release)
    found = []
    for fraction in fractions:
        first, last = _possible_buckets(shares, margins, fraction)
        estimate = _crossing(edges, middle, fraction)
        # The interval takes whole buckets, since nothing says where values lie inside one.
        bucket = _bucket(middle, fraction)
        low, high = edges[min(first, bucket)], edges[max(last, bucket) + 1]
        found.append(Quantile(fraction, estimate=estimate, low=low, high=high))
    return found


def _margins(release: Release) -> Floats | None:
    """Return each bucket's 95% margin, or none if an interval is cut off at both of its ends."""
    low, high = np.array([release.low, release.high])[:, :-1]
    if np.any((low <= 0) & (high >= 1)):
        return None
    centre = np.clip((release.published or release.estimate)[:-1], low, high)
    return np.asarray(np.maximum(high - centre, centre - low))


def _possible_buckets(shares: Floats, margins: Floats | None, fraction: float) -> tuple[int, int]:
    """Return the first and the last bucket that may hold the quantile, by Fieller's method.

    With sums L and R of the shares on its two sides, an edge is under the quantile if
    (1 - fraction) L - fraction R is negative. That is linear, however uncertain L + R is.
    """
    if margins is None:
        return 0, shares.size - 1
    fraction = _off_the_ends(fraction)
    left, squares = _running_sum(shares), _running_sum(margins**2)
    excess = left - fraction * left[-1]
    variance = (1 - fraction) ** 2 * squares + fraction**2 * (squares[-1] - squares)
    # Shares have a fixed sum, so their errors are negatively correlated. That matters most where a
    # few buckets hold most of the variance. `carriers` is their effective number.
    carriers = squares[-1] ** 2 / (np.sum(margins**4) or 1)
    margin = np.sqrt(variance * (1 + 1 / max(carriers - 1, 1)))
    first = np.searchsorted(np.maximum.accumulate((excess + margin)[1:-1]), 0)
    last = np.searchsorted(np.minimum.accumulate((excess - margin)[-2:0:-1])[::-1], 0)
    return int(first), int(last)


def _running_sum(values: Floats) -> Floats:
    return np.concatenate(([0.0], np.cumsum(values)))


def _rising_above(curve: Floats) -> Floats:
    return np.maximum.accumulate(np.clip(curve, 0, 1))


def _rising_below(curve: Floats) -> Floats:
    return np.minimum.accumulate(np.clip(curve, 0, 1)[::-1])[::-1]


def _bucket(curve: Floats, fraction: float) -> int:
    """Return the bucket in which a curve that rises from 0 to 1 over the edges reaches it."""
    return int(np.searchsorted(curve[1:-1], _off_the_ends(fraction)))


def _off_the_ends(fraction: float) -> float:
    """Move 0 and 1 just inside, so that the minimum and the maximum skip empty buckets."""
    return min(max(fraction, 1e-9), 1 - 1e-9)


def _crossing(edges: Sequence[float], curve: Floats, fraction: float) -> float:
    pair = slice(bucket := _bucket(curve, fraction), bucket + 2)
    return float(np.interp(fraction, curve[pair], edges[pair]))
