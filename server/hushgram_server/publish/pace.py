"""How fast a lane's shares move, as its noisy measurements tell it."""

import math
from dataclasses import dataclass

import numpy as np

from hushgram_server.publish.guide import NoisyShares

_MEMORY = 0.975
_LEAST_GAIN = 0.01  # Of a thin measurement, which would otherwise never outweigh precise ones.
# So that one jump is soon forgotten, a change counts for at most so many times what was expected,
_MOST_SURPRISE = 8
_MOST_DRIFT = 3  # and the drift stays under so many times the variance of plain noise.


@dataclass(slots=True)
class Pace:
    first_turn: int
    last_turn: int
    last_gap: int = 0
    saved_turn: int | None = None  # Of the last release that spent more than one turn's budget.
    # The mean squared change over k turns is taken as drift * sqrt(k): real streams lie between a
    # scatter that does not grow with k and a random walk. Noise can make the drift negative.
    drift: float = 0.0
    precision: float = 0.0

    def doubt(self, size: int) -> float:
        """Return about one standard error of the drift, as measured on that many bins."""
        return 1.2 / math.sqrt(self.precision * size) if self.precision else math.inf

    def saved_within(self, turn: int, window: int) -> bool:
        return self.saved_turn is not None and turn < self.saved_turn + window

    def record(self, turn: int, new: NoisyShares, last: NoisyShares, plain: float) -> None:
        """Learn from the change between two measurements. Precise ones count for more."""
        self.last_gap, self.last_turn = turn - self.last_turn, turn
        scale, known = math.sqrt(self.last_gap), max(self.drift, 0)
        # At a huge budget the noise rounds to zero.
        noise = max(float(np.mean(new.variance + last.variance)) / scale, 1e-100)
        sample = float(np.mean((new.shares - last.shares) ** 2)) / scale - noise
        sample = min(sample, _MOST_SURPRISE * (noise + known))
        precision = (noise + 0.6 * known) ** -2
        self.precision = _MEMORY * self.precision + precision
        gain = max(precision / self.precision, _LEAST_GAIN)
        self.drift = min(self.drift + gain * (sample - self.drift), _MOST_DRIFT * plain)
