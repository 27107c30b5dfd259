"""A made-up fleet whose values drift, swing with a season, and now and then jump."""

import numpy as np

from hushgram_client.fleet import draw_devices
from hushgram_common.arrays import Floats
from hushgram_common.kinds import Buckets, Category, Mean
from hushgram_common.metrics import Metric

_SEASON = 24
_DRIFT = 170
_BETWEEN_JUMPS = 90


class Population:
    def __init__(self, devices: int) -> None:
        self._draws = draw_devices(devices)
        # A device keeps its rank, so its value changes only when the fleet's histogram does.
        # In order, they are much quicker to look up.
        self._ranks = np.arange(0.5, devices) / devices

    def values(self, metric: Metric, epoch: int) -> Floats:
        """Return the encoded values of the devices whose turn it is."""
        ranks: Floats = self._ranks[self._draws % metric.stride == epoch % metric.stride]
        kind = metric.kind
        if isinstance(kind, Category):
            order = np.arange(len(kind.labels))
            weights = np.exp(_swing(epoch, order)) / (order + 1)
            bounds = np.cumsum(weights)[:-1] / weights.sum()
            return np.searchsorted(bounds, ranks).astype(np.float64)
        swing = float(_swing(epoch, np.zeros(1))[0])
        # A logistic law, squeezed into 0 to 1.
        level: Floats = 1 / (1 + (1 / ranks - 1) ** 0.6 * np.exp(0.5 - swing))
        if isinstance(kind, Buckets):
            return np.interp(level, np.linspace(0, 1, len(kind.edges)), kind.edges)
        if isinstance(kind, Mean):
            return kind.lower + level * (kind.upper - kind.lower)
        return (level > 0.5).astype(np.float64)


def _swing(epoch: int, order: np.ndarray) -> Floats:
    """Return each bin's change in log weight. The golden angle keeps the bins out of step."""
    offset = 2.4 * order
    season = 0.12 * np.sin(2 * np.pi * (epoch % _SEASON) / _SEASON + offset)
    drift = 0.35 * np.sin(2 * np.pi * (epoch % _DRIFT) / _DRIFT + 2 * offset)
    jump = 0.3 * (epoch // _BETWEEN_JUMPS % 2) * np.cos(3 * offset)
    return np.asarray(season + drift + jump)
