"""The five steps, for one lane of epochs. The only code in the publisher that reads a tally.

A tally is read in two places, `_dissimilarity` and `_measure`. Each pays the ledger and adds
integer noise to integers before anything else sees them. The lane remembers only what is noised.
"""

from dataclasses import dataclass, field
from fractions import Fraction

import numpy as np

from hushgram_common.arrays import Floats, Ints
from hushgram_common.basic import unbiased_count
from hushgram_server.publish.grouping import smooth
from hushgram_server.publish.guide import NoisyShares
from hushgram_server.publish.laplace import Source, discrete_laplace
from hushgram_server.publish.ledger import Ledger
from hushgram_server.publish.measurement import Measurement
from hushgram_server.publish.pace import Pace
from hushgram_server.publish.policy import make_offer
from hushgram_server.publish.terms import Terms


@dataclass(frozen=True, slots=True, eq=False)
class Publication:
    shares: Floats  # Signed.
    measurement: Measurement | None  # None on a repeat.
    epsilon_spent: Fraction  # In this epoch, the test included.
    window_spent: Fraction  # In this lane, over the window that ends here.


@dataclass(slots=True, eq=False)
class Previous:
    """The last fresh release."""

    published: Floats
    measured: NoisyShares  # Its measurement alone.
    guide: NoisyShares  # That, blended with the earlier ones.
    pace: Pace

    def insert_bins(self, position: int, count: int) -> None:
        """Make room for appended labels, which no device held until now."""
        places = [position] * count
        self.published = np.insert(self.published, places, 0.0)
        self.measured, self.guide = self.measured.insert(places), self.guide.insert(places)


@dataclass(slots=True, eq=False)
class Lane:
    ledger: Ledger = field(default_factory=Ledger)
    previous: Previous | None = None

    def publish(
        self, terms: Terms, turn: int, tally: Ints, reports: int, source: Source
    ) -> Publication:
        ledger, previous = self.ledger, self.previous
        ledger.advance(turn, terms.window)
        spent_before = ledger.spent
        shares = previous.published if previous else _even_shares(tally.size)
        pace = previous.pace if previous else None
        offer = make_offer(terms, turn, ledger.free(terms.epsilon), pace, shares, reports)

        fresh, measurement = offer.release > 0, None
        if offer.test:
            distance = self._dissimilarity(terms, offer.test, tally, reports, shares, source)
            fresh = distance >= offer.threshold
        if fresh:
            measurement = self._measure(terms, offer.release, tally, reports, source)
            shares = self._release(terms, turn, offer.release, measurement, source)
        return Publication(shares.copy(), measurement, ledger.spent - spent_before, ledger.spent)

    def _dissimilarity(
        self,
        terms: Terms,
        epsilon: Fraction,
        tally: Ints,
        reports: int,
        shares: Floats,
        source: Source,
    ) -> int:
        """Step 1. The noisy distance from the tally that `shares` would give these reports."""
        expected = reports * terms.noise.q + terms.gain(reports) * shares
        # Rounding the public side makes the distance an integer, with the tally's sensitivity.
        distance = np.abs(tally - np.rint(np.clip(expected, 0, reports)).astype(np.int64))
        return int(self._add_noise(terms, epsilon, distance.sum(keepdims=True), source)[0])

    def _measure(
        self, terms: Terms, epsilon: Fraction, tally: Ints, reports: int, source: Source
    ) -> Measurement:
        noisy = self._add_noise(terms, epsilon, tally, source)
        shares = unbiased_count(noisy, reports, terms.noise.p, terms.noise.q) / reports
        variance = terms.added_variance(epsilon, reports)
        return Measurement(reports, shares, np.full(tally.size, variance))

    def _add_noise(self, terms: Terms, epsilon: Fraction, values: Ints, source: Source) -> Ints:
        self.ledger.spend(epsilon, terms.epsilon)
        return values + discrete_laplace(epsilon / terms.sensitivity, values.size, source)

    def _release(
        self, terms: Terms, turn: int, epsilon: Fraction, measurement: Measurement, source: Source
    ) -> Floats:
        """Steps 3 to 5, and what the lane learns from a measurement."""
        previous, reports = self.previous, measurement.reports
        known = previous.guide.shares if previous else measurement.shares
        devices = terms.noise.variance(known, reports)
        measured = NoisyShares(measurement.shares.copy(), measurement.added_variance + devices)
        # Groups chosen by this epoch's own noise would keep that noise, not average it out.
        published = smooth(measured, previous.guide if previous else measured, source)

        guide, pace = measured, Pace(turn, turn)
        if previous:
            guide, pace = previous.guide.blend(measured), previous.pace
            plain = terms.plain_variance(reports) + float(devices.mean())
            saved = epsilon > terms.epsilon / terms.window
            pace.record(turn, saved, measured, previous.measured, plain)
        self.previous = Previous(published, measured, guide, pace)
        return published


def _even_shares(size: int) -> Floats:
    """What a lane with no release repeats. A lone tally is one of two slots."""
    return np.full(size, 1 / max(size, 2))
