"""From two samples to a lower confidence bound on epsilon.

If two worlds are epsilon-indistinguishable, no event is over e**epsilon times likelier in one.
So count events that were fixed beforehand, bound each chance from both sides by Clopper and
Pearson's exact intervals, and take the largest ratio that those intervals force.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import stats

from tests.support.stats import FALSE_ALARM


class Audit(NamedTuple):
    """`observe(world, trials)` runs world 0 or 1, and returns the counts of families of events."""

    name: str
    epsilon: float  # As stated.
    trials: int
    observe: Callable

    def bound(self):
        """The true epsilon is at least this, but for a chance of `FALSE_ALARM`."""
        worlds = [self.observe(world, self.trials) for world in (0, 1)]
        return max(
            log_ratio(one, other, self.trials, FALSE_ALARM / len(worlds[0]))
            for one, other in zip(*worlds, strict=True)
        )


def log_ratio(one, other, trials, false_alarm):
    counts = np.array([one, other])
    tail = false_alarm / (2 * counts.size)
    low = np.where(counts > 0, stats.beta.ppf(tail, counts, trials - counts + 1), 0)
    high = np.where(counts < trials, stats.beta.isf(tail, counts + 1, trials - counts), 1)
    return float(np.log(max(1, (low / high[::-1]).max())))


def each_value(labels, values):
    """One event for each remainder of a label."""
    return np.bincount(np.asarray(labels, np.int64) % values, minlength=values)


def both_tails(scores, most):
    """One event for each of some thresholds from 0 to `most`, and one for its mirror image."""
    thresholds = np.linspace(0.05, 0.95, 10)[:, None] * most
    scores = np.asarray(scores)
    return np.append((scores > thresholds).sum(axis=1), (scores < -thresholds).sum(axis=1))
