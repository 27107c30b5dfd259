"""The change in each of a readout's figures, or in quantiles, between two periods."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hushgram_common.arrays import Floats
from hushgram_server.track.compare import PeriodShares
from hushgram_server.track.cumulative import Cumulative
from hushgram_server.track.readout import SURELY_THERE, Readout, before_fixing_the_sum

# A little over the normal law's 1.96. The variances are estimates, and false alarms must stay under
# one in twenty.
_Z = 2.05


class PeriodFigures(NamedTuple):
    """Each figure in one period, and how far its interval reaches below and above it."""

    value: Floats
    below: Floats
    above: Floats


class Changes(NamedTuple):
    before: Floats
    after: Floats
    low: Floats
    high: Floats


def between(before: PeriodFigures, after: PeriodFigures, widest: Floats) -> Changes:
    """Errors of independent figures add as squares, on each side (the MOVER interval)."""
    change = after.value - before.value
    low = np.fmax(change - np.hypot(after.below, before.above), -widest)
    high = np.fmin(change + np.hypot(after.above, before.below), widest)
    return Changes(before.value, after.value, np.fmin(low, change), np.fmax(high, change))


def figures_in(period: PeriodShares, readout: Readout) -> PeriodFigures:
    """The values are signed, since cutting them off at zero would bias their difference."""
    moments = readout.moments(*period)
    if moments.size <= SURELY_THERE * np.sqrt(moments.of_size):
        return _unknown(len(readout.bins))
    margin = _Z * np.sqrt(np.maximum(moments.of_residuals(), 0)) / moments.size
    return PeriodFigures(readout.origin + moments.sums / moments.size, margin, margin)


def quantiles_in(
    period: PeriodShares, readout: Readout, edges: Sequence[float], fractions: Sequence[float]
) -> PeriodFigures:
    """As if values were spread evenly inside each bucket. A shift inside one cannot be seen."""
    moments, buckets = readout.moments(*period), len(edges) - 1
    free = before_fixing_the_sum(np.append(moments.of_sums, moments.of_size))
    cumulative = Cumulative(moments.sums[:buckets], free)
    if cumulative.total <= SURELY_THERE * np.sqrt(cumulative.variance_of_total):
        return _unknown(len(fractions))
    places = [(cumulative.place(each), *cumulative.reach(each, _Z)) for each in fractions]
    value, least, most = np.interp(places, np.arange(len(edges)), edges).T
    return PeriodFigures(value, value - least, most - value)


def _unknown(size: int) -> PeriodFigures:
    return PeriodFigures(*np.full((3, size), np.nan))
