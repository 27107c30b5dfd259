"""The histogram of several epochs: their measurements, each weighted by its reports."""

import numpy as np

from hushgram_common.arrays import Floats
from hushgram_server.publish.measurement import Measurement, NoiseModel
from hushgram_server.track.estimate import Estimate, device_variance, project


class Span:
    """Keeps running sums only, so a long span takes no more memory than a short one."""

    def __init__(self, size: int, noise: NoiseModel) -> None:
        self._noise = noise
        self._reports = 0
        self._counts = np.zeros(size)
        self._added_variance = np.zeros(size)  # Of the counts.

    def add(self, measurement: Measurement) -> None:
        reports = float(measurement.reports)
        self._reports += measurement.reports
        self._counts += reports * measurement.shares
        self._added_variance += reports**2 * measurement.added_variance

    def estimate(self) -> tuple[Floats, Estimate] | None:
        """Return the unbiased signed shares, and the nearest histogram with its intervals."""
        if not self._reports:
            return None
        signed = self._counts / self._reports
        variance = self._added_variance / float(self._reports) ** 2
        variance += device_variance(self._noise, signed, self._reports)
        shares = project(signed, variance)
        return signed, Estimate.of(shares, signed, variance, drift=np.zeros_like(signed))
