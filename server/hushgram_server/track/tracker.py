"""Follows a metric's shares from epoch to epoch. docs/accuracy.md explains the method.

It reads only measurements that are already private, and draws nothing at random.
"""

from typing import Self

import numpy as np

from hushgram_common.arrays import Floats
from hushgram_common.bins import Bins, common_places
from hushgram_server.publish.mixture import Mixture
from hushgram_server.publish.packing import pack, unpack
from hushgram_server.track.estimate import Estimate, project
from hushgram_server.track.filters import Belief, Filters
from hushgram_server.track.observation import observe
from hushgram_server.track.prior import shrink
from hushgram_server.track.seasons import Seasons
from hushgram_server.track.together import Together

_CAUTION = 1.1  # Widens the intervals, since no filter's model is exactly a real stream's.
_FORMAT = 2


class Tracker:
    def __init__(self, bins: Bins, epoch_seconds: int | None) -> None:
        self.bins, self._epoch_seconds = bins, epoch_seconds
        self._first = self._last = self._count = self._reports = 0
        self._sampling = 0.0
        self._start(len(bins))

    @property
    def size(self) -> int:
        return len(self.bins)

    def update(self, epoch: int, bins: Bins, mixture: Mixture | None) -> Estimate:
        """Return the estimate for `epoch`, which is later than the last. `None` is a repeat."""
        if bins != self.bins:
            self._line_up(bins)
        turnover = self._count_in(epoch, mixture) if mixture else 0.0
        if not self._count:
            return Estimate.unknown(self.size)
        if epoch <= self._last:
            raise ValueError(f"epoch {epoch} does not follow epoch {self._last}")

        scale, grain = self._proneness()
        self._filters.advance(epoch - self._last, scale)
        self._last = epoch
        season = self._seasons.at(epoch - self._first)
        if mixture:
            belief = self._correct(mixture, season, scale, grain)
            estimate = self._estimate(belief, season, turnover * grain)
        else:
            belief = self._filters.forecast(scale, grain)
            estimate = self._estimate(belief, season, 0.0).no_narrower_than(self._widths)
        self._latest[:] = estimate.shares, belief.variance, estimate.high - estimate.low
        return estimate

    def _count_in(self, epoch: int, mixture: Mixture) -> float:
        """Return the part of the devices that must have changed, since their number did."""
        if not self._count:
            self._first, self._last, self._reports = epoch, epoch - 1, mixture.reports
        fewer, more = sorted([self._reports, mixture.reports])
        self._count, self._reports = self._count + 1, mixture.reports
        self._sampling = min(part.noise.sampling for part in mixture.parts)
        return 1 - fewer / more

    def _proneness(self) -> tuple[Floats, Floats]:
        """Return each bin's `scale` of change, which grows with its share, and its `grain`.

        That is the variance of its share from epoch to epoch, were the devices never the same.
        """
        spread = self._shares * (1 - self._shares)
        scale = (spread + np.sqrt(np.minimum(self._variance, 0.25)) + 0.02 / self.size) ** 1.5
        return scale, spread * (1 - self._sampling) / self._reports

    def _estimate(self, belief: Belief, season: Floats, scatter: Floats | float) -> Estimate:
        signed = belief.mean + season
        likely, doubt = shrink(signed, belief.variance)
        # The bins' errors are not independent, so they take the excess a little more evenly.
        shares = project(likely, doubt**0.7)
        variance = _CAUTION * belief.variance + scatter
        return Estimate.of(shares, signed, variance, belief.drift + self._seasons.drift())

    def _correct(self, mixture: Mixture, season: Floats, scale: Floats, grain: Floats) -> Belief:
        """Learn from a measurement. The belief is of the shares less their `season`."""
        # The true shares sum to one, so any excess is noise. Taking it off leaves less of that.
        seen = observe(mixture, self.bins, self._shares)
        mirrored = all(part.noise.mirrored for part in mixture.parts)
        added = seen.laplace * (1 if mirrored else 1 - 1 / self.size)
        noise = seen.variance - seen.laplace + added
        measured = seen.shares - (seen.shares.sum() - 1) * noise / noise.sum()
        surprise, belief = self._filters.correct(measured - season, noise, added, scale, grain)
        self._seasons.learn(self._last - self._first, self._count, surprise, scale)
        return belief._replace(mean=belief.mean + self._together.learn(surprise, noise, season))

    def _line_up(self, bins: Bins) -> None:
        """Keep what is known of the bins that stay. Of the new ones nothing is known yet."""
        old, (before, after) = self._arrays(), common_places(self.bins, bins)
        self.bins = bins
        self._start(len(bins))
        for name, array in self._arrays().items():
            if name.endswith("shared"):
                array[:] = old[name]
            else:
                array[..., after] = old[name][..., before]

    def to_bytes(self) -> bytes:
        counters = self._first, self._last, self._count, self._reports, self._sampling
        return pack({"format": _FORMAT, "bins": self.bins, "counters": counters}, self._arrays())

    @classmethod
    def from_bytes(cls, data: bytes, epoch_seconds: int | None) -> Self | None:
        """Return nothing for a checkpoint that this tracker did not write."""
        try:
            fields, saved = unpack(data)
        except ValueError:
            return None
        if fields.get("format") != _FORMAT:
            return None
        new = cls(tuple(fields["bins"]), epoch_seconds)
        arrays = new._arrays()
        if {n: a.shape for n, a in saved.items()} != {n: a.shape for n, a in arrays.items()}:
            return None
        new._first, new._last, new._count, new._reports, new._sampling = fields["counters"]
        for name, array in arrays.items():
            array[:] = saved[name]
        return new

    def _start(self, size: int) -> None:
        self._filters = Filters(size)
        self._seasons = Seasons(size, self._epoch_seconds)
        self._together = Together(size)
        self._latest = np.zeros((3, size))
        self._shares, self._variance, self._widths = self._latest
        self._shares[:], self._widths[:] = 1 / size, 1

    def _arrays(self) -> dict[str, Floats]:
        arrays: dict[str, Floats] = {"latest": self._latest}
        for part in self._filters, self._seasons, self._together:
            name = type(part).__name__
            arrays |= {f"{name}.each": part.each, f"{name}.shared": part.shared}
        return arrays
