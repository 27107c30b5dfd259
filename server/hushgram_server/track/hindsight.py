"""Revises estimates by the releases that came after them. docs/accuracy.md explains the method.

It reads only the trails that the tracker left. History is revised in fixed stretches, so that an
epoch's figures do not depend on the range that a reader asks for.
"""

import itertools
from bisect import bisect_left
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from hushgram_common.arrays import Floats, Ints
from hushgram_common.bins import Bins
from hushgram_server.track import constants as c
from hushgram_server.track.estimate import LEAST_VARIANCE, Estimate, project
from hushgram_server.track.trail import Trail
from hushgram_server.track.wiener import denoise


class Stretch(NamedTuple):
    revised: range
    read: range  # Those epochs, and a margin on each side.


def stretch_of(epoch: int, bins: int) -> Stretch:
    length = max(min(c.LONGEST_STRETCH, c.MOST_STRETCH_CELLS // bins), 4)
    start, margin = epoch - epoch % length, min(length // 4, c.LONG_WINDOW // 2)
    return Stretch(range(start, start + length), range(start - margin, start + length + margin))


def revise(stretch: Stretch, known: Mapping[int, tuple[Bins, Estimate]]) -> dict[int, Estimate]:
    """Return the revised estimates of a stretch, given those that it reads, by rising epoch.

    Only releases with the same bins revise each other. One that has no trail stays as it is.
    """
    revised: dict[int, Estimate] = {}
    runs = itertools.groupby(known, lambda e: known[e][1].trail is not None and known[e][0])
    for bins, run in runs:
        epochs = list(run)
        estimates = [known[epoch][1] for epoch in epochs]
        first, stop = (
            bisect_left(epochs, e) for e in (stretch.revised.start, stretch.revised.stop)
        )
        rows = slice(first, min(stop, len(epochs) - 1))  # Nothing came after the last one.
        if bins and epochs[rows]:
            estimates[rows] = _revise_run(np.array(epochs) - epochs[0], estimates, rows)
        revised.update(zip(epochs[first:stop], estimates[first:stop], strict=True))
    return revised


def _revise_run(ages: Ints, estimates: Sequence[Estimate], wanted: slice) -> list[Estimate]:
    """Return the `wanted` ones. Arrays have a row for each release and a column for each bin."""
    shares = np.array([each.shares for each in estimates])
    trails = Trail(*np.array([each.trail for each in estimates]).swapaxes(0, 1))
    forward = shares + trails.centre
    moved, learned = _smooth(trails)
    pilot, measured = forward + moved, forward + trails.residual

    signed = np.empty_like(pilot)
    by_size = np.argsort(-shares.sum(0), kind="stable")
    for bins in np.split(by_size, range(c.BINS_TOGETHER, by_size.size, c.BINS_TOGETHER)):
        signed[:, bins] = _refine(ages, measured[:, bins], trails.noise[:, bins], pilot[:, bins])

    signed, learned, estimates = signed[wanted], learned[wanted], estimates[wanted]
    before = trails.variance[wanted].astype(np.float64) + LEAST_VARIANCE
    unlearned = 1 - np.minimum(learned / before, 1)
    variance = before * (1 - c.HINDSIGHT_TRUST * (1 - unlearned))
    # The prior over the bins had moved each share. That stays as far as nothing new was learned.
    likely = signed - trails.centre[wanted] * unlearned**2
    new = Estimate.of(project(likely, variance**c.PROJECTION_POWER), signed, variance, variance)
    rows = zip(new.shares, new.low, new.high, estimates, signed, variance, strict=True)
    return [Estimate(share, low, high, old.drift, *rest) for share, low, high, old, *rest in rows]


def _smooth(trails: Trail) -> tuple[Floats, Floats]:
    """Rauch, Tung and Striebel's smoother. Return each share's revision and loss of variance."""
    gains = np.stack([trails.gain, trails.gain**2], axis=1)
    news = np.stack([trails.step, trails.learned], axis=1)
    later = np.zeros(news.shape)
    for row in range(len(news) - 1, 0, -1):
        later[row - 1] = gains[row] * (later[row] + news[row])
    return trails.loading * later[:, 0], trails.loading**2 * later[:, 1]


def _refine(ages: Ints, measured: Floats, noise: Floats, pilot: Floats) -> Floats:
    """Filter the measurements anew, with the seasons and the speeds that the pilot shows.

    The filter needs every epoch, and equal noise. So a missing measurement is the pilot, a noisier
    one than usual is drawn toward it, and a finer one than usual keeps more of it.
    """
    precision = 1 / (noise + LEAST_VARIANCE)
    total = precision.sum(0, dtype=np.float64) + c.TINY
    usual = np.square(precision, dtype=np.float64).sum(0) / total + c.TINY
    deviation, relative = usual**-0.5, precision / usual

    last = np.searchsorted(ages, np.arange(ages[-1] + 1), side="right") - 1
    dense_pilot = (pilot / deviation)[last]
    dense = dense_pilot.copy()
    dense[ages] += np.minimum(relative, 1) * (measured - pilot) / deviation
    change = denoise(dense, dense_pilot)[ages] * deviation - pilot
    # Where few epochs were measured, the series is mostly the pilot, and has little to add to it.
    coverage = np.minimum(total / usual / len(last), 1)
    return np.asarray(pilot + change * coverage / np.maximum(relative, 1))
