"""What error a metric will have on a fleet, worked out before any device ships.

The figures are for the measured shares, on the least favourable fleet: every bin equally common,
and shares that move too fast for the publisher to save its budget.
"""

import functools
import math
from dataclasses import dataclass

import numpy as np

from hushgram_common.kinds import Reading
from hushgram_common.metrics import Metric
from hushgram_server.publish.terms import Terms
from hushgram_server.track.estimate import Z95


@dataclass(frozen=True, slots=True)
class Plan:
    metric: Metric
    devices: int
    turnover: float = 0.0  # The part of the fleet that is replaced in each epoch.

    @property
    def reports(self) -> float:
        """How many arrive in an epoch, on average."""
        return self.devices / self.metric.stride

    def error(self, span: int = 1) -> float:
        """Return the RMSE of a share over `span` epochs. For a mean, as a part of its range."""
        return self._deviation(_even_share(self.metric), span)

    def smallest_share(self, span: int = 1) -> float | None:
        """Return the share whose 95% interval just reaches zero, if there is one."""
        if self.metric.kind.reading is Reading.NUMBER:
            return None
        share = 0.0
        # A share's noise depends on the share, but so little that this soon settles.
        for _ in range(50):
            share = Z95 * self._deviation(share, span)
        return share if share <= 1 else None

    def _deviation(self, share: float, span: int) -> float:
        devices, publisher = _variances(self.metric, share, span, self.turnover)
        return math.sqrt(devices / self.reports + publisher / self.reports**2)


def plan_for_error(metric: Metric, error: float, span: int = 1, turnover: float = 0.0) -> Plan:
    """Return the smallest fleet whose error over `span` epochs is at most `error`."""
    devices, publisher = _variances(metric, _even_share(metric), span, turnover)
    # This solves devices / reports + publisher / reports**2 = error**2.
    reports = (devices + math.sqrt(devices**2 + 4 * error**2 * publisher)) / (2 * error**2)
    return Plan(metric, math.ceil(max(reports, 1) * metric.stride), turnover)


def _variances(metric: Metric, share: float, span: int, turnover: float) -> tuple[float, float]:
    """Return what the devices and the publisher add to a span's share, at one report an epoch."""
    terms, shares = Terms.of(metric), np.array([share])
    of_lane, of_fleet = _mean_correlations(metric.stride, span, turnover)
    devices = (
        terms.noise.fresh(shares, 1) / span
        + terms.noise.lane(shares, 1) * of_lane
        + terms.noise.lasting(shares, 1) * of_fleet
    )
    return devices.item(), terms.plain_variance(1) / span


@functools.lru_cache(maxsize=4)
def _mean_correlations(stride: int, span: int, turnover: float) -> tuple[float, float]:
    """Return how alike two of a span's epochs are in their lanes' errors, and in the fleet's."""
    lags = np.arange(1 - span, span)
    staying = (span - abs(lags)) / span**2 * (1 - turnover) ** abs(lags)
    # The lanes' errors sum to zero, so two different lanes oppose each other.
    alike = np.where(lags % stride, -1 / max(stride - 1, 1), 1)
    return max(float(staying @ alike), 0.0), float(staying.sum())


def _even_share(metric: Metric) -> float:
    return 1 / len(metric.kind.bins)
