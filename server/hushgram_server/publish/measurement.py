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
    """Decoys included, a report supports its own bin with probability `p`, any other with `q`.

    A lane is the same devices in every stride, so a share's error has three parts. The oracle's
    is fresh. The `lane`'s own comes back with the lane, and sums to zero over a stride. The
    `lasting` one is the whole fleet's, and never cancels. Each method takes the true shares.
    """

    p: float
    q: float
    stride: int = 1
    decoys: float = 0.0
    stray: float = 0.0  # The chance that the lifelong map sends a bin to one given other bin.
    rounds: bool = False  # A value goes to one of two bins by chance.
    mirrored: bool = False  # The publisher's noise on two shares is one draw and its opposite.

    @classmethod
    def of(cls, metric: Metric) -> Self:
        oracle, decoys = metric.oracle, metric.decoys
        gap, stray = oracle.p - oracle.q, decoys / len(metric.kind.bins)
        q = oracle.q + gap * stray
        p = q + gap * (1 - decoys)
        return cls(p, q, metric.stride, decoys, stray, metric.kind.rounds, oracle.mirrored)

    @classmethod
    def exact(cls) -> Self:
        return cls(p=1.0, q=0.0)

    def variance(self, shares: Floats, reports: float) -> Floats:
        """Return all that the devices add to each share in one epoch."""
        # Rounding is a draw too. With it, a mean reaches the whole multinomial variance when all
        # devices hold one value, and never exceeds it.
        sampled = _spread(shares) * (1 if self.rounds else 1 - 1 / self.stride)
        return (_randomized(shares, self.p, self.q) + sampled) / reports

    def lane(self, shares: Floats, reports: float) -> Floats:
        """Return the variance of a lane's values and decoys about those of the whole fleet."""
        return (_spread(shares) + self._mapped(shares)) * (1 - 1 / self.stride) / reports

    def lasting(self, shares: Floats, reports: float) -> Floats:
        """Return the variance of the whole fleet's decoys, and of the rounding that they fix."""
        rounded = _spread(shares) if self.rounds and self.decoys else 0.0
        return (self._mapped(shares) + rounded) / (reports * self.stride)

    def fresh(self, shares: Floats, reports: float) -> Floats:
        repeated = self.lane(shares, reports) + self.lasting(shares, reports)
        return np.maximum(self.variance(shares, reports) - repeated, 0.0)

    def _mapped(self, shares: Floats) -> Floats:
        return _randomized(shares, 1 - self.decoys + self.stray, self.stray)


def _randomized(shares: Floats, p: float, q: float) -> Floats:
    """Return the variance of one report's unbiased count."""
    held = np.clip(shares, 0.0, 1.0)
    return (held * p * (1 - p) + (1 - held) * q * (1 - q)) / (p - q) ** 2


def _spread(shares: Floats) -> Floats:
    held = np.clip(shares, 0.0, 1.0)
    return held * (1 - held)
