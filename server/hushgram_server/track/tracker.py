"""Follows a metric's shares from epoch to epoch. docs/accuracy.md explains the method.

It reads only measurements that are already private, and draws nothing at random.
"""

import struct
from typing import Self

import numpy as np

from hushgram_common.arrays import Floats
from hushgram_common.errors import HushgramError
from hushgram_server.publish.measurement import Measurement, NoiseModel
from hushgram_server.track.estimate import Estimate, device_variance, project
from hushgram_server.track.filters import Belief, Filters
from hushgram_server.track.prior import shrink
from hushgram_server.track.seasons import Seasons
from hushgram_server.track.together import Together

_CAUTION = 1.1  # Widens the intervals, since no filter's model is exactly a real stream's.
_FORMAT = 1
# The format, bins, first and last epoch, measurements, and the reports of the last one.
_HEAD = struct.Struct("<6q")


class Tracker:
    def __init__(self, size: int, noise: NoiseModel, epoch_seconds: int | None) -> None:
        self._noise, self._epoch_seconds = noise, epoch_seconds
        self._first = self._last = self._count = self._reports = 0
        self._start(size)

    @property
    def size(self) -> int:
        return int(self._shares.size)

    def update(self, epoch: int, measurement: Measurement | None) -> Estimate:
        """Return the estimate for `epoch`, which is later than the last. `None` is a repeat."""
        turnover = self._count_in(epoch, measurement) if measurement else 0.0
        if not self._count:
            return Estimate.unknown(self.size)
        if epoch <= self._last:
            raise ValueError(f"epoch {epoch} does not follow epoch {self._last}")

        scale, grain = self._proneness()
        self._filters.advance(epoch - self._last, scale)
        self._last = epoch
        season = self._seasons.at(epoch - self._first)
        if measurement:
            belief = self._correct(measurement, season, scale, grain)
            estimate = self._estimate(belief, season, turnover * grain)
        else:
            belief = self._filters.forecast(scale, grain)
            estimate = self._estimate(belief, season, 0.0).no_narrower_than(self._widths)
        self._latest[:] = estimate.shares, belief.variance, estimate.high - estimate.low
        return estimate

    def _count_in(self, epoch: int, measurement: Measurement) -> float:
        """Return the part of the devices that must have changed, since their number did."""
        if not self._count:
            self._first, self._last, self._reports = epoch, epoch - 1, measurement.reports
        fewer, more = sorted([self._reports, measurement.reports])
        self._count, self._reports = self._count + 1, measurement.reports
        return 1 - fewer / more

    def _proneness(self) -> tuple[Floats, Floats]:
        """Return each bin's `scale` of change, which grows with its share, and its `grain`.

        That is the variance of its share from epoch to epoch, were the devices never the same.
        """
        spread = self._shares * (1 - self._shares)
        scale = (spread + np.sqrt(np.minimum(self._variance, 0.25)) + 0.02 / self.size) ** 1.5
        return scale, spread * (1 - self._noise.sampling) / self._reports

    def _estimate(self, belief: Belief, season: Floats, scatter: Floats | float) -> Estimate:
        signed = belief.mean + season
        likely, doubt = shrink(signed, belief.variance)
        # The bins' errors are not independent, so they take the excess a little more evenly.
        shares = project(likely, doubt**0.7)
        variance = _CAUTION * belief.variance + scatter
        return Estimate.of(shares, signed, variance, belief.drift + self._seasons.drift())

    def _correct(
        self, measurement: Measurement, season: Floats, scale: Floats, grain: Floats
    ) -> Belief:
        """Learn from a measurement. The belief is of the shares less their `season`."""
        # The true shares sum to one, so any excess is noise. Taking it off leaves less of that.
        added = measurement.added_variance * (1 if self._noise.mirrored else 1 - 1 / self.size)
        noise = self._device_variance(measurement) + added
        measured = measurement.shares - (measurement.shares.sum() - 1) * noise / noise.sum()
        surprise, belief = self._filters.correct(measured - season, noise, added, scale, grain)
        self._seasons.learn(self._last - self._first, self._count, surprise, scale)
        return belief._replace(mean=belief.mean + self._together.learn(surprise, noise, season))

    def _device_variance(self, measurement: Measurement) -> Floats:
        """Return the devices' noise at the last estimate, unless the measurement rules that out.

        Taking it at the measured shares would trust low measurements more than high ones.
        """
        reports, shares, added = measurement.reports, measurement.shares, measurement.added_variance
        reach = 4 * np.sqrt(device_variance(self._noise, shares, reports) + added)
        likely = np.clip(self._shares, shares - reach, shares + reach)
        return device_variance(self._noise, likely, reports)

    def insert_bins(self, position: int, count: int) -> None:
        """Add bins of which nothing is known yet."""
        old, shared = self._arrays()
        self._start(self.size + count)
        new, new_shared = self._arrays()
        kept = np.r_[:position, position + count : self.size]
        for before, after in zip(old, new, strict=True):
            after[..., kept] = before
        for before, after in zip(shared, new_shared, strict=True):
            after[:] = before

    def to_bytes(self) -> bytes:
        head = _HEAD.pack(_FORMAT, self.size, self._first, self._last, self._count, self._reports)
        each, shared = self._arrays()
        return b"".join([head, *(array.astype("<f8").tobytes() for array in each + shared)])

    @classmethod
    def from_bytes(cls, data: bytes, noise: NoiseModel, epoch_seconds: int | None) -> Self:
        version = int.from_bytes(data[:8], "little")
        if version != _FORMAT:
            raise HushgramError(f"a tracker was saved in format {version}; upgrade hushgram")
        _, size, *counters = _HEAD.unpack_from(data)
        tracker = cls(size, noise, epoch_seconds)
        tracker._first, tracker._last, tracker._count, tracker._reports = counters
        values = np.frombuffer(data, "<f8", offset=_HEAD.size)
        each, shared = tracker._arrays()
        for array in each + shared:
            array[:], values = values[: array.size].reshape(array.shape), values[array.size :]
        return tracker

    def _start(self, size: int) -> None:
        self._filters = Filters(size)
        self._seasons = Seasons(size, self._epoch_seconds)
        self._together = Together(size)
        self._latest = np.zeros((3, size))
        self._shares, self._variance, self._widths = self._latest
        self._shares[:], self._widths[:] = 1 / size, 1

    def _arrays(self) -> tuple[list[Floats], list[Floats]]:
        """Return all the state: arrays whose last axis is the bins, and those that bins share."""
        parts = self._filters, self._seasons, self._together
        return [self._latest, *(part.each for part in parts)], [part.shared for part in parts]
