"""The guide: noisy measurements blended over time, and all that steps 3 and 4 may read."""

from dataclasses import dataclass

import numpy as np

from hushgram_common.arrays import Floats

_LEAST_GAIN = 0.2  # The weight of the newest measurement. A longer memory would hide changes.
REACH = 5.0  # In deviations of the noise: bins further apart than this are surely different.


@dataclass(frozen=True, slots=True, eq=False)
class NoisyShares:
    """One measurement, or a blend of them."""

    shares: Floats
    variance: Floats  # Of all their noise, the devices' included.

    def blend(self, new: "NoisyShares") -> "NoisyShares":
        before = self.variance.sum()
        gain = max(before / (before + new.variance.sum()), _LEAST_GAIN)
        return NoisyShares(
            self.shares + gain * (new.shares - self.shares),
            (1 - gain) ** 2 * self.variance + gain**2 * new.variance,
        )

    def insert(self, places: list[int]) -> "NoisyShares":
        """Add empty bins."""
        variance = np.insert(self.variance, places, self.variance.min())
        return NoisyShares(np.insert(self.shares, places, 0.0), variance)

    def beliefs(self) -> tuple[Floats, Floats]:
        """Return each bin's likely share, and the variance of the truth around it.

        A crowd of bins that scatter no more than their noise must be nearly equal. Each is then
        likely to be at the crowd's centre, and surer of it than its own noise would allow.
        """
        order = np.argsort(self.shares)
        shares, noise = self.shares[order], self.variance[order]
        sums, squares = (np.cumsum(np.append(0.0, power)) for power in (shares, shares**2))
        reach = REACH * np.sqrt(noise)
        centre = shares
        # A bin at the edge of a crowd sees only part of it, so walk to the middle first.
        for _ in range(3):
            low = np.searchsorted(shares, centre - reach, side="left")
            high = np.searchsorted(shares, centre + reach, side="right")
            crowd = np.maximum(high - low, 1)
            centre = (sums[high] - sums[low]) / crowd
        scatter = (squares[high] - squares[low]) / crowd - centre**2
        # A small crowd may look tight by chance, so add the error of its scatter.
        spread = np.maximum(scatter - noise, 0) + 2 * noise * np.sqrt(2 / crowd)
        trust = spread / (spread + noise)
        likely, doubt = np.empty_like(shares), np.empty_like(shares)
        likely[order] = centre + trust * (shares - centre)
        doubt[order] = trust * noise
        return likely, doubt
