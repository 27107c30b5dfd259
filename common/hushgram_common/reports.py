"""From encoded values to randomized reports: a device's way, and a whole fleet's."""

from __future__ import annotations

from typing import TYPE_CHECKING

from hushgram_common.draws import fraction
from hushgram_common.metrics import Metric

if TYPE_CHECKING:
    from numpy.typing import ArrayLike


def randomize_one(metric: Metric, encoded: float, secret: bytes) -> bytes:
    """Return a device's report of a number that `metric.kind.encode` gave."""
    kind = metric.kind
    return metric.oracle.perturb_one(kind.slots[kind.bin_of(encoded, fraction())])


def randomize(metric: Metric, encoded: ArrayLike) -> bytes:
    """Return one packed report for each such number."""
    import numpy as np

    from hushgram_common.randomness import uniform_fractions

    kind, values = metric.kind, np.asarray(encoded)
    bins = kind.bins_of(values, lambda: uniform_fractions(len(values)))
    return metric.oracle.perturb(np.asarray(kind.slots)[bins])
