"""How fast a lane's shares move, as its noisy measurements tell it."""

import math
from dataclasses import dataclass, field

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
    # A release's turn, and the turns that it saved up. Only those wider than all later ones stay.
    gaps: list[tuple[int, int]] = field(default_factory=list)
    # The mean squared change over k turns is taken as drift * sqrt(k): real streams lie between a
    # scatter that does not grow with k and a random walk. Noise can make the drift negative.
    drift: float = 0.0
    precision: float = 0.0

    def doubt(self, size: int) -> float:
        """Return about one standard error of the drift, as measured on that many bins."""
        return 1.2 / math.sqrt(self.precision * size) if self.precision else math.inf

    def widest_gap(self, since: int) -> int:
        return max((gap for turn, gap in self.gaps if turn >= since), default=1)

    def record(
        self, turn: int, saved: bool, new: NoisyShares, last: NoisyShares, plain: float
    ) -> None:
        """Learn from the change between two measurements. Precise ones count for more."""
        turns, self.last_turn = turn - self.last_turn, turn
        gap = turns if saved else 1
        self.gaps = [*(each for each in self.gaps if each[1] > gap), (turn, gap)]

        scale, known = math.sqrt(turns), max(self.drift, 0)
        # At a huge budget the noise rounds to zero.
        noise = max(float(np.mean(new.variance + last.variance)) / scale, 1e-100)
        sample = float(np.mean((new.shares - last.shares) ** 2)) / scale - noise
        sample = min(sample, _MOST_SURPRISE * (noise + known))
        precision = (noise + 0.6 * known) ** -2
        self.precision = _MEMORY * self.precision + precision
        gain = max(precision / self.precision, _LEAST_GAIN)
        self.drift = min(self.drift + gain * (sample - self.drift), _MOST_DRIFT * plain)
