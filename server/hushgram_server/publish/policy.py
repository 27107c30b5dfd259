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
_ENOUGH = Fraction(7, 10)  # A release that is due waits until this part of its budget is free.


class Offer(NamedTuple):
    """Test at a cost of `test`, if that is not zero. Release at a cost of `release`, or repeat."""

    test: Fraction = Fraction(0)
    release: Fraction = Fraction(0)
    threshold: float = 0.0  # A noisy dissimilarity under this is a repeat.


def make_offer(
    terms: Terms, turn: int, free: Fraction, pace: Pace | None, shares: Floats, reports: int
) -> Offer:
    """Make this turn's offer out of the `free` budget. `shares` are the previous release's.

    Each turn earns one unit, epsilon / w. A repeat saves its unit for the next release.
    """
    unit, window = terms.epsilon / terms.window, terms.window
    watchful = _test_can_see(terms, reports)
    if pace is None or window == 1 or (watchful and turn < pace.first_turn + window):
        return Offer(release=unit) if free >= unit else Offer()

    device_variance = float(terms.noise.variance(shares, reports).mean())
    longest = _longest(window, watchful)
    plain = terms.plain_variance(reports)
    best = _best_spacing(pace, shares.size, plain, device_variance, watchful)
    # A thin release must not stand for long, so the spacing at most doubles from one to the next.
    most = min(longest, 2 * pace.widest_gap(since=pace.last_turn)) if pace.gaps else 1
    spacing = int(min(best, most) + _dither(pace.last_turn))
    waited = min(turn - pace.last_turn, spacing + spacing // 2)

    earned, test = Fraction(waited), Fraction(0)
    if watchful:
        # A window that opens on a release that saved up k turns pays for w + k - 1. Earning that
        # much less, every turn can still afford a release, however the stream jumps.
        widest = min(max(spacing, pace.widest_gap(since=turn - window + 1)), longest)
        earned = earned * window / (window + widest - 1) - _TEST * (waited - 1)
        test = _TEST * unit

    if waited >= spacing:
        release = _whole_grains(min(free, earned * unit), unit)
        enough = _ENOUGH * earned * unit * spacing / waited
        return Offer(release=release) if release >= enough else Offer()
    release = _whole_grains(min(free, earned * unit) - test, unit)
    if not test or release < unit / 4:
        return Offer()
    # The devices' noise is in this tally and in the previous release, even on a still stream.
    noise = math.sqrt(terms.added_variance(release, reports) + 2 * device_variance)
    return Offer(test, release, shares.size * noise * terms.gain(reports) + _margin(terms))


def _best_spacing(
    pace: Pace, size: int, plain: float, device_variance: float, watchful: bool
) -> float:
    """Return the turns between releases at which a release goes stale by about its own noise.

    One that takes k turns' budget has a k-th of the `plain` deviation.
    """
    doubt = pace.doubt(size)
    if watchful:
        # The test catches a wrong guess, so hope for calm. But with its cost, saving gains less.
        drift = 2 * max(pace.drift - 2 * doubt, 0)
    else:
        drift = max(pace.drift, 0) + min(doubt, plain / 3)
    spacing = float((0.9 * plain / drift) ** 0.45) if drift else math.inf
    if device_variance:  # Saving does not lessen it, and in a mean of repeats it does not cancel.
        spacing = min(spacing, math.sqrt(plain / device_variance) / 1.5)
    # Between 1 and 2, uneven gaps do worse than either.
    return 1.0 if spacing < 1.35 else max(spacing, 2.0)


def _longest(window: int, watchful: bool) -> int:
    """Several releases share all but the shortest windows, so that one cannot starve the next."""
    if watchful:
        return max(math.ceil(window / 4), 2) if window > 2 else 1
    return max(window // 2, 2)


def _dither(turn: int) -> float:
    """Return a fraction that never cycles, so that releases do not lock onto a season."""
    return turn * 0.618033989 % 1


def _test_can_see(terms: Terms, reports: int) -> bool:
    """A test that would miss even a quarter of the devices moving gets no budget."""
    return _margin(terms) < terms.sensitivity * terms.gain(reports) / 4


def _margin(terms: Terms) -> float:
    return _TEST_MARGIN * terms.sensitivity * terms.window / float(_TEST * terms.epsilon)


def _whole_grains(epsilon: Fraction, unit: Fraction) -> Fraction:
    return math.floor(epsilon / unit * _GRAINS) * unit / _GRAINS
