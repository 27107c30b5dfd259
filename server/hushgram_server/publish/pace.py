"""How fast a lane's shares move, as its noisy measurements tell it."""

from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from hushgram_server.publish.guide import LEAST_GAIN, NoisyShares

_NEWEST = 0.1  # The least weight of the newest sample.
# In units of the variance of plain noise. Past these, spacing cannot pay, and a larger figure
# would only make one jump take longer to forget.
_MOST_DRIFT = 50.0
_MOST_TREND = 0.25


@dataclass(frozen=True, slots=True)
class Average:
    """A fading mean of noisy samples, in which the precise ones count for more."""

    value: float = 0.0
    precision: float = 0.0

    def add(self, new: NoisyShares, old: NoisyShares, scale: float, most: float) -> "Average":
        """Take in the mean squared change from `old` to `new`, less its noise, over `scale`."""
        noise = float(np.mean(new.variance + old.variance)) / scale
        sample = min(float(np.mean((new.shares - old.shares) ** 2)) / scale - noise, most)
        precision = (1 - _NEWEST) * self.precision + noise**-2
        gain = max(noise**-2 / precision, _NEWEST)
        return Average(self.value + gain * (sample - self.value), precision)


@dataclass(slots=True)
class Pace:
    first_turn: int
    last_turn: int
    last_epsilon: float
    drift: Average = Average()  # The variance that a share gains in one turn.
    trend: Average = Average()  # The square of a share's steady slope.

    def record(
        self,
        turn: int,
        epsilon: Fraction,
        new: NoisyShares,
        last: NoisyShares,
        blend: NoisyShares,
        plain: float,
    ) -> None:
        """Learn from a `new` measurement, beside the `last` one and the `blend` of all before."""
        turns = turn - self.last_turn
        self.drift = self.drift.add(new, last, turns, _MOST_DRIFT * plain)
        # The blend is several measurements old, so a slow trend stands out further from the noise.
        self.trend = self.trend.add(new, blend, (turns / LEAST_GAIN) ** 2, _MOST_TREND * plain)
        self.last_turn, self.last_epsilon = turn, float(epsilon)
