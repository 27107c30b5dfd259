"""How fast a lane's shares move, estimated from its noisy measurements."""

import math
from dataclasses import dataclass, field

import numpy as np

from hushgram_server.publish import constants
from hushgram_server.publish.guide import NoisyShares


@dataclass(slots=True)
class Pace:
    first_turn: int
    last_turn: int
    # A release's turn, and the turns that it saved up. Only those wider than all later ones stay.
    gaps: list[tuple[int, int]] = field(default_factory=list)
    # The mean squared change over k turns is taken as drift * sqrt(k): real streams lie between a
    # scatter that does not grow with k and a random walk. Noise can make the drift negative.
    drift: float = 0.0
    precision: float = 0.0  # The fading sum of the weights behind `drift`.
    last_variance: float = 0.0  # Of a share in the last measurement.
    jumped: bool = False  # Whether the last change was far larger than expected.

    def drift_error(self, bins: int) -> float:
        """Return about one standard error of the drift, once a change has been recorded."""
        return constants.SQUARED_CHANGE_ERROR / math.sqrt(self.precision * bins)

    def widest_gap(self, since: int) -> int:
        return max((gap for turn, gap in self.gaps if turn >= since), default=1)

    def record(
        self, turn: int, saved: bool, new: NoisyShares, last: NoisyShares, plain: float
    ) -> None:
        """Learn from the change between two measurements, weighted by their precision.

        `saved` says that the new one cost more than a turn earns, and `plain` is the variance of a
        share under plain noise.
        """
        turns, self.last_turn = turn - self.last_turn, turn
        gap = turns if saved else 1
        self.gaps = [*(each for each in self.gaps if each[1] > gap), (turn, gap)]
        self.last_variance = float(new.variance.mean())

        noise = float(np.mean(new.variance + last.variance)) / math.sqrt(turns)
        noise = max(noise, constants.LEAST_VARIANCE)
        change = float(np.mean((new.shares - last.shares) ** 2)) / math.sqrt(turns) - noise
        # One jump says little about the future, so it is clipped. A second in a row counts in full.
        limit = constants.JUMP * (noise + max(self.drift, 0))
        sample = change if self.jumped else min(change, limit)
        self.jumped = change > limit

        weight = noise**-2
        self.precision = constants.DRIFT_MEMORY * self.precision + weight
        gain = max(weight / self.precision, constants.LEAST_DRIFT_GAIN)
        self.drift = min(self.drift + gain * (sample - self.drift), constants.MOST_DRIFT * plain)
