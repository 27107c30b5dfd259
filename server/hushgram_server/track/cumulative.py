"""The cumulative distribution of noisy buckets, and where it may reach a fraction.

A *place* counts buckets from the first edge, so 2.5 is the middle of the third bucket.
"""

import numpy as np

from hushgram_common.arrays import Floats


class Cumulative:
    def __init__(self, shares: Floats, free: Floats) -> None:
        """`shares` are the buckets', and signed. `free` has their variances, and then those of all
        other bins, from `before_fixing_the_sum`."""
        self._left, self._of_left = _running_sum(shares), _running_sum(free[: shares.size])
        self._of_all = free.sum()
        self.total = float(self._left[-1])
        self.variance_of_total = float(self._of_left[-1] * (1 - self._of_left[-1] / self._of_all))

    def place(self, fraction: float) -> float:
        """Return the quantile, as if values were spread evenly inside each bucket."""
        below = np.clip(self._left / self.total, 0, 1)
        # Noise makes the curve fall here and there. These two never fall, and enclose it.
        over, under = np.maximum.accumulate(below), np.minimum.accumulate(below[::-1])[::-1]
        return _first_zero((over + under) / 2 - _off_the_ends(fraction))

    def reach(self, fraction: float, deviations: float) -> tuple[float, float]:
        """Return the first and the last place that the noise leaves possible, by Fieller's method.

        With sums L and R of the shares on its two sides, an edge is under the quantile if
        (1 - fraction) L - fraction R is negative. That is linear, however uncertain L + R is.
        """
        fraction, of_left = _off_the_ends(fraction), self._of_left
        excess = self._left - fraction * self.total
        squares = (1 - fraction) ** 2 * of_left + fraction**2 * (of_left[-1] - of_left)
        variance = squares - (of_left - fraction * of_left[-1]) ** 2 / self._of_all
        margin = deviations * np.sqrt(np.maximum(variance, 0))
        return _first_zero(excess + margin), excess.size - 1 - _first_zero((margin - excess)[::-1])


def _running_sum(values: Floats) -> Floats:
    return np.append(0.0, np.cumsum(values))


def _off_the_ends(fraction: float) -> float:
    """Move 0 and 1 just inside, so that the minimum and the maximum skip empty buckets."""
    return min(max(fraction, 1e-9), 1 - 1e-9)


def _first_zero(curve: Floats) -> float:
    """Return the place where a curve over the edges first rises to zero. Its end is above zero."""
    edge = int(np.argmax(curve >= 0))
    return edge - float(curve[edge] / (curve[edge] - curve[edge - 1])) if edge else 0.0
