"""The histogram of several epochs: their measurements, each weighted by its devices."""

import numpy as np

from hushgram_common.arrays import Floats
from hushgram_common.bins import Bins, union
from hushgram_server.publish.mixture import Mixture, sum_by_name
from hushgram_server.track.estimate import Estimate, project
from hushgram_server.track.observation import observe


class Span:
    """Keeps running sums only, so a long span takes no more memory than a short one."""

    def __init__(self) -> None:
        self.bins: Bins = ()
        self._devices = 0.0
        self._counts = self._variance = np.zeros(0)

    def add(self, epoch: int, mixture: Mixture) -> None:
        old, self.bins = self.bins, union(mixture.bins, self.bins)
        seen, devices = observe(mixture, self.bins), float(mixture.devices)
        self._devices += devices
        self._counts = sum_by_name(self.bins, [(old, self._counts)]) + devices * seen.shares
        self._variance = (
            sum_by_name(self.bins, [(old, self._variance)]) + devices**2 * seen.variance
        )

    def estimate(self) -> tuple[Floats, Estimate] | None:
        """Return the unbiased signed shares, and the nearest histogram with its intervals."""
        if not self._devices:
            return None
        signed, variance = self._counts / self._devices, self._variance / self._devices**2
        shares = project(signed, variance)
        return signed, Estimate.of(shares, signed, variance, drift=np.zeros_like(signed))
