"""Two periods' measurements, with the variances that make the error of their difference.

A device's decoys and values repeat for as long as it stays. If all devices stay, those errors
cancel between the periods. If none does, they average out within each. In between they do neither.
So the error is the largest that any turnover gives, of those that the measurements leave possible.
"""

import math
from collections import defaultdict
from typing import NamedTuple

import numpy as np

from hushgram_common.arrays import Floats, Ints
from hushgram_common.bins import Bins, union
from hushgram_server.publish.mixture import Mixture, Part, sum_by_name
from hushgram_server.track.estimate import LEAST_VARIANCE, hedge

BEFORE, AFTER = 0, 1

# The part of the devices that is still there one stride later. The first is a fleet drawn afresh.
_SURVIVALS = np.append(0.0, 1 - np.geomspace(0.8, 1e-4, 17))
_TELLING_BINS = 32  # The largest ones. They show the turnover best, and bound the memory.
# Neighbouring differences share a measurement, and bins share their sum, so they say less than
# independent ones would.
_WORTH_OF_A_DIFFERENCE = 0.6
# In log-likelihood under the best. It is chosen by simulation: at 2, short strides saw too few real
# changes.
_RULED_OUT = 0.8
_MOVING = 3.0  # Standard deviations by which differences exceed all noise if the shares move.


class PeriodShares(NamedTuple):
    signed: Floats
    variance: Floats  # Its part of the difference's, as if the periods were independent.


class Contrast:
    """Takes the measurements of both periods, in the order of their epochs."""

    def __init__(self) -> None:
        self.bins: Bins = ()
        self._versions: dict[int, _VersionInPeriods] = {}

    def add(self, period: int, epoch: int, mixture: Mixture) -> None:
        for part in mixture.parts:
            if part.version not in self._versions:
                self._versions[part.version] = _VersionInPeriods(part)
                self.bins = union(self.bins, part.bins)
            self._versions[part.version].add(period, epoch, part)

    def devices(self) -> Floats:
        return sum((version.devices for version in self._versions.values()), np.zeros(2))

    def periods(self) -> tuple[PeriodShares, PeriodShares]:
        return self._period(BEFORE), self._period(AFTER)

    def _period(self, period: int) -> PeriodShares:
        devices = self.devices()
        versions = [each for each in self._versions.values() if each.devices[period]]
        counts = ((each.bins, each.counts[period]) for each in versions)
        signed, variance = (
            sum_by_name(self.bins, counts) / devices[period],
            np.zeros(len(self.bins)),
        )
        for version in versions:
            own, sampling = version.variance(period, devices)
            # Each version's share of the fleet is estimated too, which adds variance.
            shares = sum_by_name(self.bins, [(version.bins, version.shares(period))])
            variance += (np.clip(shares, 0, 1) - np.clip(signed, 0, 1)) ** 2 * sampling
            variance += sum_by_name(self.bins, [(version.bins, own)])
        return PeriodShares(signed, variance / devices[period] ** 2 + LEAST_VARIANCE)


class _VersionInPeriods:
    """One version's running sums in both periods.

    An epoch adds its `weight` times the error of one report to its period's counts.
    """

    def __init__(self, part: Part) -> None:
        self.bins, self._noise = part.bins, part.noise
        self.devices, self._reports, self._squared_weights = np.zeros((3, 2))
        self.counts, self._added_variance = np.zeros((2, 2, len(part.bins)))
        self._in_lanes, self._in_fleet = _Overlap(part.noise.stride), _Overlap(part.noise.stride)
        self._evidence = _TurnoverEvidence(part)

    def add(self, period: int, epoch: int, part: Part) -> None:
        devices, measured = float(part.devices), part.measurement
        weight, lane = devices / math.sqrt(measured.reports), epoch % self._noise.stride
        self.devices[period] += devices
        self._reports[period] += measured.reports
        self._squared_weights[period] += weight**2
        self.counts[period] += devices * measured.shares
        self._added_variance[period] += devices**2 * measured.added_variance
        self._in_lanes.add(period, epoch, lane, weight)
        self._in_fleet.add(period, epoch, 0, weight)
        self._evidence.add(period, epoch, part)

    def shares(self, period: int) -> Floats:
        return np.asarray(self.counts[period] / self.devices[period])

    def variance(self, period: int, devices: Floats) -> tuple[Floats, float]:
        """Return the variance of the counts, and what sampling adds for each unit among devices."""
        noise, stride, signs = self._noise, self._noise.stride, np.array([-1, 1]) / devices
        possible = self._evidence.possible()
        alone = self._squared_weights @ signs**2
        of_decoys = self._in_lanes.of(signs)[possible] / alone
        # The lanes' values add up to the fleet's, so their errors oppose one another.
        of_values = of_decoys - self._in_fleet.of(signs)[possible] / alone / stride

        shares, squared = (
            hedge(self.shares(period), self._reports[period]),
            self._squared_weights[period],
        )
        decoys, values = noise.decoys_and_values(shares)
        repeated = np.max(np.outer(of_decoys, decoys) + np.outer(of_values, values), axis=0)
        variance = (noise.fresh(shares, 1) + repeated) * squared + self._added_variance[period]
        return variance, float(of_values.max() * squared)


class _Overlap:
    """Sums, over pairs of epochs, their weights times the part of the devices that both have."""

    def __init__(self, stride: int) -> None:
        self._stride = stride
        self._sums = np.zeros((2, 2, _SURVIVALS.size))  # By the periods of the two.
        self._carried: dict[int, tuple[int, Floats]] = defaultdict(
            lambda: (0, np.zeros((2, _SURVIVALS.size)))
        )

    def add(self, period: int, epoch: int, lane: int, weight: float) -> None:
        last, carried = self._carried[lane]
        carried *= _SURVIVALS ** (abs(epoch - last) / self._stride)
        self._sums[period] += 2 * weight * carried
        self._sums[period, period] += weight**2
        carried[period] += weight
        self._carried[lane] = epoch, carried

    def of(self, signs: Floats) -> Floats:
        return np.asarray(np.einsum("a,b,abs->s", signs, signs, self._sums))


class _TurnoverEvidence:
    """The likelihood of each rate in `_SURVIVALS`.

    A lane's shares differ from those of its last turn by fresh noise, and by more if devices left.
    """

    def __init__(self, first: Part) -> None:
        measured, noise = first.measurement, first.noise
        self._stride = noise.stride
        self._telling = np.argsort(-measured.shares)[
            : max(min(_TELLING_BINS, len(first.bins) - 1), 1)
        ]
        shares = hedge(measured.shares, measured.reports)
        self._fresh = noise.fresh(shares, 1)[self._telling]
        self._repeated = (noise.lane(shares, 1) + noise.lasting(shares, 1))[self._telling]
        self._last: dict[int, tuple[tuple[int, int], Floats, Floats, float]] = {}
        self._log_likelihoods = np.zeros(_SURVIVALS.size)
        self._differences, self._scores = 0, 0.0  # The squared scores, for a fleet drawn afresh.

    def add(self, period: int, epoch: int, part: Part) -> None:
        measured, lane = part.measurement, epoch % self._stride
        shares, each = measured.shares[self._telling], 1 / measured.reports
        fresh = self._fresh * each + measured.added_variance[self._telling]
        last = self._last.get(lane)
        self._last[lane] = (period, epoch), shares, fresh, each
        if last is None or last[0] != (period, epoch - self._stride):
            return
        _, last_shares, last_fresh, last_each = last
        renewed = each + last_each - 2 * _SURVIVALS * math.sqrt(each * last_each)
        variances = fresh + last_fresh + np.outer(renewed, self._repeated) + LEAST_VARIANCE
        scores = (shares - last_shares) ** 2 / variances
        self._log_likelihoods -= _WORTH_OF_A_DIFFERENCE * (scores + np.log(variances)).sum(1) / 2
        self._differences += shares.size
        self._scores += scores[0].sum()

    def possible(self) -> Ints:
        """Return the places in `_SURVIVALS` that the measurements do not rule out."""
        worth = _WORTH_OF_A_DIFFERENCE * self._differences
        moves = worth > 0 and self._scores / self._differences > 1 + _MOVING * math.sqrt(2 / worth)
        # Shares that really move look like turnover, so then they rule nothing out.
        possible = moves | (self._log_likelihoods >= self._log_likelihoods.max() - _RULED_OUT)
        possible[0] = True  # A device that changes its value is as good as a new one.
        return np.flatnonzero(possible)
