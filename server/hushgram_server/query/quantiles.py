"""Quantiles of a `buckets` metric, among the devices that have a value."""

from collections.abc import Sequence

import numpy as np

from hushgram_common.arrays import Floats
from hushgram_common.errors import InputError, NotFoundError
from hushgram_common.kinds import Buckets
from hushgram_common.limits import MAX_QUANTILES
from hushgram_common.metrics import Metric
from hushgram_common.releases import Quantile, Release


def bucket_edges(metric: Metric) -> tuple[float, ...]:
    if not isinstance(metric.kind, Buckets):
        raise InputError(f'metric "{metric.name}" is a {metric.kind.name}; quantiles need buckets')
    return metric.kind.edges


def quantiles(
    edges: Sequence[float], release: Release, fractions: Sequence[float]
) -> list[Quantile]:
    if not 0 < len(fractions) <= MAX_QUANTILES or not all(0 <= f <= 1 for f in fractions):
        raise InputError(f"ask for 1 to {MAX_QUANTILES:,} fractions from 0 to 1, like 0.5")
    shares, low, high = (np.array(a[:-1]) for a in (release.estimate, release.low, release.high))
    total = shares.sum()
    if total == 0:
        raise NotFoundError(f'metric "{release.metric}": no device seems to have a value')
    below = _running_sum(shares) / total
    # The fraction below an edge is L / (L + R), where the sums on each side err independently.
    left = _running_sum(np.maximum(high - shares, shares - low) ** 2)
    margin = np.sqrt((1 - below) ** 2 * left + below**2 * (left[-1] - left)) / total
    most = np.maximum.accumulate(np.minimum(below + margin, 1))
    least = np.minimum.accumulate(np.maximum(below - margin, 0)[::-1])[::-1]
    return [
        Quantile(fraction, *(_crossing(edges, curve, fraction) for curve in (below, most, least)))
        for fraction in fractions
    ]


def _running_sum(values: Floats) -> Floats:
    return np.concatenate(([0.0], np.cumsum(values)))


def _crossing(edges: Sequence[float], curve: Floats, fraction: float) -> float:
    """Return where a curve that rises from 0 to 1 over the edges first reaches `fraction`."""
    fraction = min(max(fraction, 1e-12), 1 - 1e-12)  # The ends skip empty buckets.
    upper = int(np.searchsorted(curve, fraction))
    pair = slice(upper - 1, upper + 1)
    return float(np.interp(fraction, curve[pair], edges[pair]))
