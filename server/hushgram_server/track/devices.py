"""How many devices ran, as the numbers of their reports tell it."""

import math
from collections.abc import Iterable
from typing import NamedTuple

from hushgram_server.track.estimate import Z95

_BUSY = 10  # With this many reports in an average epoch, chance leaves one in 22,000 empty.


class Devices(NamedTuple):
    estimate: float
    low: float
    high: float

    def part(self, share: float, variance: float, unaware: float) -> "Devices":
        """Return those in a group that has this share of them. Any of the `unaware` share, whose
        versions do not name the group, may belong to it too."""
        margin = Z95 * math.sqrt(variance) * self.estimate
        own = share * self.estimate
        below, above = share * (self.estimate - self.low), share * (self.high - self.estimate)
        low, high = own - math.hypot(below, margin), own + math.hypot(above, margin)
        return Devices(own, max(low, 0.0), min(high + unaware * self.high, self.high))


def count_devices(turnout: Iterable[tuple[int, int]], epochs: int, usual_stride: int) -> Devices:
    """Return those that ran in an average one of `epochs`. Each version gives reports and stride.

    A device that runs reports with a chance of one in its stride, so the reports are binomial. If
    devices stay, each lane keeps its size, so epochs beyond one stride do not reduce the error.
    """
    reports = devices = variance = 0.0
    for count, stride in turnout:
        reports += count / epochs
        devices += count * stride / epochs
        variance += count * stride / epochs * (stride - 1) / min(epochs, stride)
    each = variance / devices if devices else (usual_stride - 1) / min(epochs, usual_stride)
    # Wilson's interval, which takes the variance at the true number and so holds for few reports.
    centre = devices + Z95**2 * each / 2
    margin = Z95 * math.sqrt(each * (devices + Z95**2 * each / 4))
    return Devices(devices, max(centre - margin, reports), centre + margin)


def epochs_to_average(reports: int, with_reports: int, epochs: int) -> int:
    """Return how many of a span's `epochs` its number of devices is averaged over.

    In a small fleet, an epoch is often empty by chance, and counts. Among busy epochs, an empty one
    is an outage or came before the app shipped, and says nothing of the fleet.
    """
    return with_reports if 0 < _BUSY * with_reports <= reports else epochs
