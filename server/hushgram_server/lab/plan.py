"""What error a metric will have on a fleet, worked out before any device ships.

The figures are for the measured shares, on the least favourable fleet: every bin equally common,
fresh values in each epoch, and shares that move too fast for the publisher to save its budget.
"""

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
        devices, publisher = _variances(self.metric, share)
        return math.sqrt((devices / self.reports + publisher / self.reports**2) / span)


def plan_for_error(metric: Metric, error: float, span: int = 1) -> Plan:
    """Return the smallest fleet whose error over `span` epochs is at most `error`."""
    devices, publisher = _variances(metric, _even_share(metric))
    allowed = error**2 * span
    # This solves devices / reports + publisher / reports**2 = allowed.
    reports = (devices + math.sqrt(devices**2 + 4 * allowed * publisher)) / (2 * allowed)
    return Plan(metric, math.ceil(max(reports, 1) * metric.stride))


def _variances(metric: Metric, share: float) -> tuple[float, float]:
    """Return what the devices and the publisher add to a share's variance, given one report."""
    terms = Terms.of(metric)
    return terms.noise.variance(np.array([share]), 1).item(), terms.plain_variance(1)


def _even_share(metric: Metric) -> float:
    return 1 / len(metric.kind.slots)
