"""Compares two periods of a made-up fleet that lasts, for the tests and the benchmark."""

import numpy as np

from hushgram_common.reports import randomize
from hushgram_server.publish.measurement import Measurement, NoiseModel
from hushgram_server.publish.mixture import Mixture, Part
from hushgram_server.publish.terms import Terms
from hushgram_server.track import changes
from hushgram_server.track.compare import Contrast
from hushgram_server.track.readout import Readout


def contrast_of(metric, fleets, epochs, turnover, rng):
    """`fleets` has every seat's value before and after. New devices take seats at random, and the
    seats that they take swap values, so the fleet's own shares stay as they are."""
    terms, noise, contrast = Terms.of(metric), NoiseModel.of(metric), Contrast()
    seats = np.arange(len(fleets[0]))
    ids, held, secret = seats.copy(), rng.permutation(seats), rng.bytes(32)
    for epoch in range(2 * epochs):
        new = np.flatnonzero(rng.random(seats.size) < turnover)
        ids[new], held[new] = (epoch + 1) * seats.size + new, rng.permutation(held[new])
        lane, period = seats[epoch % metric.stride :: metric.stride], epoch // epochs
        payload = randomize(metric, fleets[period][held[lane]], ids[lane], secret)
        tally = metric.oracle.tally(payload, lane.size)
        exact = Measurement(lane.size, terms.recover(tally, lane.size), np.zeros(tally.size))
        part = Part(1, metric.layout.bins, lane.size * metric.stride, noise, exact)
        contrast.add(period, epoch, Mixture([part]))
    return contrast


def changes_of(metric, contrast):
    readout = Readout.of(metric)
    return changes.between(
        *(changes.figures_in(p, readout) for p in contrast.periods()), readout.most
    )


def alarms(found):
    """Return how often each bin's interval missed zero."""
    return np.mean([(each.low > 0) | (each.high < 0) for each in found], axis=0)
