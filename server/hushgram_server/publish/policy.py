"""Step 2, the cyclic budget: what each turn is offered, and how far apart releases are.

All that is read here is public or already noised, and the ledger checks every spend. So this file
decides the error, never the privacy.
"""

import math
from fractions import Fraction
from typing import NamedTuple

from hushgram_common.arrays import Floats
from hushgram_server.publish.pace import Pace
from hushgram_server.publish.terms import Terms

_GRAINS = 100  # Offers are whole hundredths of epsilon / w, so that denominators never grow.
_TEST = Fraction(1, 10)  # Of epsilon / w, for each test.
_TEST_MARGIN = 4  # In scales of the test's noise, which exceeds it once in a hundred tests.
_AVERAGE = 20  # A mean over this many epochs must be no worse than that of plain noise.


class Offer(NamedTuple):
    """Test at a cost of `test`, if that is not zero. Release at a cost of `release`, or repeat."""

    test: Fraction = Fraction(0)
    release: Fraction = Fraction(0)
    threshold: float = 0.0  # A noisy dissimilarity under this is a repeat.


def make_offer(
    terms: Terms, turn: int, free: Fraction, pace: Pace | None, shares: Floats, reports: int
) -> Offer:
    """Make this turn's offer out of the `free` budget. `shares` are the previous release's."""
    unit = terms.epsilon / terms.window
    if pace is None or turn < pace.first_turn + terms.window or terms.window == 1:
        return Offer(release=unit) if free >= unit else Offer()

    device_variance = float(terms.noise.variance(shares, reports).mean())
    watchful = _test_can_see(terms, reports)
    spacing, units = _best_spacing(terms, pace, device_variance, reports, watchful)
    test = _TEST * unit if watchful and spacing > 1 else Fraction(0)
    reserve = _reserve(terms.window) * unit if test else Fraction(0)

    # A thin release must not stand for long, so the spacing at most doubles from one to the next.
    due = turn - pace.last_turn >= min(spacing, round(2 * pace.last_epsilon / float(unit)))
    release = _whole_grains(min(free - reserve, Fraction(units) * unit), unit)
    if due and release >= min(units / 2, 1) * unit:
        return Offer(release=release)

    # Between due releases, test for a jump if there is a reserve to answer it with.
    release = _whole_grains(min(free - test, Fraction(units) * unit), unit)
    if not test or release < reserve / 2:
        return Offer()
    # The devices' noise is in this tally and in the previous release, even on a still stream.
    noise = math.sqrt(terms.added_variance(release, reports) + 2 * device_variance)
    return Offer(test, release, shares.size * noise * terms.gain(reports) + _margin(terms))


def _best_spacing(
    terms: Terms, pace: Pace, device_variance: float, reports: int, watchful: bool
) -> tuple[int, float]:
    """Return the turns between releases, and each one's cost in units of epsilon / w.

    A release that takes k turns' budget has a k-th of the noise, but goes stale while it stands.
    """
    window, drift, trend = terms.window, max(pace.drift.value, 0), max(pace.trend.value, 0)
    plain = device_variance + terms.plain_variance(reports)
    best = (plain, 1, 1.0)
    # Two releases or more share all but the shortest windows, so that one cannot starve the next.
    longest = math.ceil(window / 2) if window > 3 else window
    for spacing in {round(longest ** (step / 31)) for step in range(32)}:
        releases = math.ceil(window / spacing)
        kept = float(_TEST * (window - releases) + _reserve(window)) if watchful else 0.0
        units = (window - kept) / releases
        epsilon = units * float(terms.epsilon) / window
        fresh = device_variance + terms.added_variance(epsilon, reports)
        stale = drift * (spacing - 1) / 2
        # In a mean over many epochs a repeat's noise does not cancel, nor does lag behind a trend.
        lag = trend * ((spacing - 1) / 2) ** 2
        if spacing * (fresh + stale) + _AVERAGE * lag <= plain:
            best = min(best, (fresh + stale, spacing, units))
    return best[1:]


def _test_can_see(terms: Terms, reports: int) -> bool:
    """A test that would miss even a quarter of the devices moving gets no budget."""
    return _margin(terms) < terms.sensitivity * terms.gain(reports) / 4


def _margin(terms: Terms) -> float:
    return _TEST_MARGIN * terms.sensitivity * terms.window / float(_TEST * terms.epsilon)


def _reserve(window: int) -> Fraction:
    """Return the units held back to answer a test that finds a jump."""
    return min(Fraction(window, 10), Fraction(1))


def _whole_grains(epsilon: Fraction, unit: Fraction) -> Fraction:
    return math.floor(epsilon / unit * _GRAINS) * unit / _GRAINS
