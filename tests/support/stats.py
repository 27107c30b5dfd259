"""Statistical checks that share one false-alarm rate, so that the suite's total can be added up."""

import numpy as np
from scipy import stats

FALSE_ALARM = 1e-10
"""The chance that one call of a check below fails on correct code."""


def fits_binomial(successes, trials, probability):
    """Whether every count is inside the exact two-sided bounds of its binomial law."""
    successes = np.asarray(successes)
    tail = FALSE_ALARM / (2 * successes.size)
    return bool(
        np.all(stats.binom.cdf(successes, trials, probability) > tail)
        and np.all(stats.binom.sf(successes - 1, trials, probability) > tail)
    )


def fits_normal(errors, deviations):
    """Whether no error is too large. For sums of many reports, whose tails are nearly normal."""
    scores = np.abs(np.asarray(errors) / deviations)
    # The factor of a hundred is the margin for "nearly".
    return bool(np.all(scores < stats.norm.isf(FALSE_ALARM / (200 * scores.size))))


def fits_variance(errors, deviations, freedom=None):
    """Whether nearly normal errors are, together, neither too large nor suspiciously small."""
    scores = np.asarray(errors) / deviations
    law = stats.chi2(freedom or scores.size)
    mean_square = np.mean(scores**2) * law.mean()
    return bool(law.ppf(FALSE_ALARM / 200) < mean_square < law.isf(FALSE_ALARM / 200))
