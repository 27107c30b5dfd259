"""From encoded values to randomized reports: the one path of a device and of a whole fleet."""

import numpy as np
from numpy.typing import ArrayLike

from hushgram_common.arrays import Floats, Ints
from hushgram_common.basic import discretization
from hushgram_common.kinds import Buckets, Kind, Mean
from hushgram_common.metrics import Metric


def randomize(metric: Metric, encoded: ArrayLike) -> bytes:
    """Return one packed report for each number that `metric.kind.encode` gave."""
    return metric.oracle.perturb(to_slots(metric.kind, encoded))


def to_slots(kind: Kind, encoded: ArrayLike) -> Ints:
    """Return each value's true bin. For a mean, that is a random end of its range."""
    if isinstance(kind, Mean):
        ends = discretization(clamped(kind, encoded), kind.lower, kind.upper)
        return np.asarray(ends == kind.upper, dtype=np.int64)
    if isinstance(kind, Buckets):
        numbers = np.asarray(encoded, dtype=np.float64)
        buckets = np.searchsorted(kind.edges[1:-1], numbers, side="right")
        return np.where(np.isnan(numbers), kind.size - 1, buckets)
    return np.asarray(encoded, dtype=np.int64)


def clamped(kind: Mean, encoded: ArrayLike) -> Floats:
    numbers = np.asarray(encoded, dtype=np.float64)
    return np.clip(np.where(np.isnan(numbers), kind.default, numbers), kind.lower, kind.upper)
