"""Follows a metric's shares from epoch to epoch, with a bank of Kalman filters for each bin."""

from typing import Self

import numpy as np

from hushgram_common.errors import HushgramError
from hushgram_server.publish.measurement import Measurement, NoiseModel
from hushgram_server.track.estimate import LEAST_VARIANCE, Estimate

_FORMAT = 0
_STEPS = np.logspace(-10, -1, 19)[:, None]


class Tracker:
    def __init__(self, size: int, noise: NoiseModel, epoch_seconds: int | None) -> None:
        self._noise = noise
        self._epoch = -1
        self._state = np.zeros((3, len(_STEPS), size))
        self._state[0], self._state[1] = 1 / size, 1

    @property
    def size(self) -> int:
        return int(self._state.shape[-1])

    def update(self, epoch: int, measurement: Measurement | None) -> Estimate:
        level, variance, score = self._state
        variance += _STEPS * (epoch - self._epoch if self._epoch >= 0 else 0)
        self._epoch = epoch
        if measurement is not None:
            noise = self._noise.variance(np.clip(level.mean(0), 0, 1), measurement.reports)
            total = variance + noise + measurement.added_variance + LEAST_VARIANCE
            surprise = measurement.shares - level
            score[:] = 0.98 * score - (np.log(total) + surprise**2 / total) / 2
            level += variance / total * surprise
            variance *= 1 - variance / total
        weights = np.exp(score - score.max(0))
        weights /= weights.sum(0)
        mean = (weights * level).sum(0)
        spread = (weights * (variance + (level - mean) ** 2)).sum(0)
        return Estimate.of(mean, spread, (weights * _STEPS).sum(0))

    def insert_bins(self, position: int, count: int) -> None:
        new = np.zeros((3, len(_STEPS), count))
        new[1] = 1
        self._state = np.insert(self._state, [position] * count, new, axis=-1)

    def to_bytes(self) -> bytes:
        return np.array([_FORMAT, self._epoch], "<i8").tobytes() + self._state.tobytes()

    @classmethod
    def from_bytes(cls, data: bytes, noise: NoiseModel, epoch_seconds: int | None) -> Self:
        version, epoch = np.frombuffer(data, "<i8", 2).tolist()
        if version != _FORMAT:
            raise HushgramError(f"the tracker's state has format {version}; upgrade hushgram")
        tracker = cls(1, noise, epoch_seconds)
        tracker._epoch = epoch
        tracker._state = np.frombuffer(data, offset=16).reshape(3, len(_STEPS), -1).copy()
        return tracker
