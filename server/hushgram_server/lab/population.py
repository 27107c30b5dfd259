"""A made-up fleet whose values drift, swing with a season, and now and then jump."""

import numpy as np

from hushgram_client.fleet import draw_devices
from hushgram_common.arrays import Floats
from hushgram_common.metrics import Metric

_SEASON = 24
_DRIFT = 170
_BETWEEN_JUMPS = 90
# The levels from 0 to 1 are cut into parts, and the fleet moves among those.
_CUTS = np.array([0, 0.4, 0.6, 0.72, 0.82, 0.9, 0.96, 1])


class Population:
    def __init__(self, devices: int) -> None:
        self._draws = draw_devices(devices)
        # A device keeps its rank, so its value changes only when the fleet's histogram does.
        # In order, they are much quicker to look up.
        self._ranks = np.arange(0.5, devices) / devices

    def values(self, metric: Metric, epoch: int) -> Floats:
        """Return the encoded values of the devices whose turn it is."""
        ranks: Floats = self._ranks[self._draws % metric.stride == epoch % metric.stride]
        weights = np.diff(_CUTS) * np.exp(_swing(epoch, np.arange(len(_CUTS) - 1)))
        below = np.append(0, np.cumsum(weights)) / weights.sum()
        return metric.kind.made_up(np.interp(ranks, below, _CUTS))


def _swing(epoch: int, order: np.ndarray) -> Floats:
    """Return each part's change in log weight. The golden angle keeps the parts out of step."""
    offset = 2.4 * order
    season = 0.12 * np.sin(2 * np.pi * (epoch % _SEASON) / _SEASON + offset)
    drift = 0.35 * np.sin(2 * np.pi * (epoch % _DRIFT) / _DRIFT + 2 * offset)
    jump = 0.3 * (epoch // _BETWEEN_JUMPS % 2) * np.cos(3 * offset)
    return np.asarray(season + drift + jump)
