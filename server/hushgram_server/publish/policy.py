"""Step 2, the cyclic budget: what each turn is offered, and how far apart releases are.

All that is read here is public or already noised, and the ledger checks every spend. So this file
decides the error, never the privacy.
"""

import math
from dataclasses import dataclass
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from hushgram_common.arrays import Floats
from hushgram_server.publish.terms import Terms

_GRAINS = 100  # Offers are whole hundredths of epsilon / w, so that denominators never grow.
_TEST = Fraction(1, 10)  # Of epsilon / w, for each test.
_TEST_MARGIN = 4  # In scales of the test's noise: a still stream passes it once in a hundred.
_DRIFT_MEMORY = 0.9  # The weight that the drift's past keeps at each measurement.


class Offer(NamedTuple):
    """Test at a cost of `test`, if that is not zero. Release at a cost of `release`, or repeat."""

    test: Fraction = Fraction(0)
    release: Fraction = Fraction(0)
    threshold: float = 0.0  # A noisy dissimilarity under this is a repeat.


@dataclass(slots=True)
class Pace:
    """When the lane has measured, and how fast its shares have moved."""

    first_turn: int
    last_turn: int
    last_epsilon: float
    moved: float = 0.0  # Fading sums, of the mean squared change of a share beyond its noise,
    turns: float = 0.0  # and of the turns that the change took.

    def record(self, turn: int, epsilon: Fraction, moved: float) -> None:
        self.moved = _DRIFT_MEMORY * self.moved + moved
        self.turns = _DRIFT_MEMORY * self.turns + turn - self.last_turn
        self.last_turn, self.last_epsilon = turn, float(epsilon)

    @property
    def drift(self) -> float:
        """The variance that a share gains in one turn."""
        return max(self.moved, 0.0) / self.turns if self.turns else 0.0


def make_offer(
    terms: Terms, turn: int, free: Fraction, pace: Pace | None, shares: Floats, reports: int
) -> Offer:
    """Make this turn's offer out of the `free` budget. `shares` are the previous release's."""
    unit = terms.epsilon / terms.window
    if pace is None or turn < pace.first_turn + terms.window or terms.window == 1:
        return Offer(release=unit) if free >= unit else Offer()

    device_variance = float(terms.noise.variance(shares, reports).mean())
    margin = _TEST_MARGIN * terms.sensitivity / float(_TEST * unit)
    # A test that would miss even a quarter of the devices moving gets no budget.
    watchful = margin < terms.sensitivity * terms.gain(reports) / 4
    spacing, units = _best_spacing(terms, pace.drift, device_variance, reports, watchful)
    test = _TEST * unit if watchful and spacing > 1 else Fraction(0)
    reserve = _reserve(terms.window) * unit if test else Fraction(0)

    # A thin release must not stand for long, so the spacing at most doubles from one to the next.
    due = turn - pace.last_turn >= min(spacing, round(2 * pace.last_epsilon / float(unit)))
    release = _whole_grains(min(free - reserve, Fraction(units) * unit), unit)
    if due and release >= min(units / 2, 1) * unit:
        return Offer(release=release)

    release = _whole_grains(min(free - test, Fraction(units) * unit), unit)
    if not test or release < reserve / 2:
        return Offer()
    # The devices' noise is in this tally and in the previous release, even on a still stream.
    noise = math.sqrt(terms.added_variance(release, reports) + 2 * device_variance)
    return Offer(test, release, shares.size * noise * terms.gain(reports) + margin)


def _best_spacing(
    terms: Terms, drift: float, device_variance: float, reports: int, watchful: bool
) -> tuple[int, float]:
    """Return the turns between releases, and each one's cost in units of epsilon / w.

    A release that takes k turns' budget has a k-th of the noise, but goes stale while it stands.
    """
    window = terms.window
    plain = device_variance + terms.added_variance(terms.epsilon / window, reports)
    best = (plain, 1, 1.0)
    # At least two releases share a window, so that one cannot starve the next.
    for spacing in np.unique(np.geomspace(1, (window + 1) // 2, 32).round().astype(int)).tolist():
        releases = math.ceil(window / spacing)
        kept = float(_TEST * (window - releases) + _reserve(window)) if watchful else 0.0
        units = (window - kept) / releases
        epsilon = units * float(terms.epsilon) / window
        fresh = device_variance + terms.added_variance(epsilon, reports)
        # A repeat wastes its epoch's reports. An average over many epochs must not suffer for it.
        if spacing * fresh <= plain:
            best = min(best, (fresh + drift * (spacing - 1) / 2, spacing, units))
    return best[1:]


def _reserve(window: int) -> Fraction:
    """Return the units held back to answer a test that finds a jump."""
    return min(Fraction(window, 10), Fraction(1))


def _whole_grains(epsilon: Fraction, unit: Fraction) -> Fraction:
    return math.floor(epsilon / unit * _GRAINS) * unit / _GRAINS
