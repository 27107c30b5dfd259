"""What a fresh release paid for, and how much noise the devices had already put into it."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from hushgram_common.arrays import Floats
from hushgram_common.metrics import Metric


@dataclass(frozen=True, slots=True, eq=False)
class Measurement:
    """Unbiased, signed, noisy shares, before any grouping.

    The publisher's noise is independent from bin to bin, except that the two shares of a flag or
    a mean are one draw and its mirror image.
    """

    reports: int
    shares: Floats
    added_variance: Floats  # Of the publisher's own noise, in shares squared.


@dataclass(frozen=True, slots=True)
class NoiseModel:
    """Decoys included, a report supports its own bin with probability `p`, any other with `q`."""

    p: float
    q: float
    sampling: float  # How much of a multinomial draw's variance the reporters' bins carry.
    mirrored: bool = False  # The publisher's noise on two shares is one draw and its opposite.

    @classmethod
    def of(cls, metric: Metric) -> Self:
        # Discretization is a draw too. With it, a mean reaches the whole multinomial variance when
        # all devices hold one value, and never exceeds it.
        sampling = 1.0 if metric.kind.rounds else 1 - 1 / metric.stride
        oracle, gap = metric.oracle, metric.oracle.p - metric.oracle.q
        q = oracle.q + gap * metric.decoys / len(metric.kind.bins)
        return cls(q + gap * (1 - metric.decoys), q, sampling, oracle.mirrored)

    @classmethod
    def exact(cls) -> Self:
        return cls(p=1.0, q=0.0, sampling=0.0)

    def variance(self, shares: Floats, reports: float) -> Floats:
        """Return the variance that the devices add to each share, were these the true ones."""
        p, q = self.p, self.q
        held = np.clip(shares, 0.0, 1.0)
        oracle = (held * p * (1 - p) + (1 - held) * q * (1 - q)) / (p - q) ** 2
        return (oracle + self.sampling * held * (1 - held)) / reports
