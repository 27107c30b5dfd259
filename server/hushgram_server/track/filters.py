"""For each bin, a bank of small Kalman filters, weighted by how well each has predicted.

Arrays have a row for each filter and a column for each bin. models.py says what each assumes.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from hushgram_common.arrays import Floats
from hushgram_server.track.blocks import by_blocks
from hushgram_server.track.models import LOG_PRIOR, scatter, transition

_JUMP = 4.5  # A surprise of more standard deviations than this widens the filter to take it in.
_LASTING = 0.25  # The part of a jump that is expected to last.
# A filter has a record of log-likelihoods in its own bin, and one pooled over all the bins.
_OWN_MEMORY, _OWN_SAY = 0.99, 0.55
_POOLED_MEMORY, _POOLED_SAY = 0.993, 0.55
_MOST_POOLED = 4.0  # So that a bin unlike all the others can still choose its own filter.
_HORIZON = 10  # Epochs over which a steady drift must cover what a trend does.


class Belief(NamedTuple):
    """What the weighted filters make of each bin's share."""

    mean: Floats
    variance: Floats
    drift: Floats  # A variance for each epoch to come, which covers the changes to be expected.


class Surprise(NamedTuple):
    """Each measured share less its forecast."""

    size: Floats
    variance: Floats  # What was expected of it.
    gain: Floats  # The part of it that goes into the level.


class Filters:
    def __init__(self, size: int) -> None:
        # Level and motion; the variance of the level, of both and of the motion; the own record.
        self.each = np.zeros((6, len(LOG_PRIOR), size))
        self.each[2] = 1  # Nothing is known of the level.
        self.shared = np.zeros_like(LOG_PRIOR)  # The pooled record.

    def advance(self, epochs: int, scale: Floats) -> None:
        """Let time pass. `scale` is how prone each bin is to move."""
        level, motion, of_level, of_both, of_motion, _ = self.each
        push, fade, *noise = transition(epochs)
        level += push * motion
        motion *= fade
        of_level += push * (2 * of_both + push * of_motion) + noise[0] * scale
        of_both[:] = fade * (of_both + push * of_motion) + noise[1] * scale
        of_motion[:] = fade**2 * of_motion + noise[2] * scale

    def forecast(self, scale: Floats, grain: Floats) -> Belief:
        """Return the belief in an epoch that has no measurement."""
        return Belief(*by_blocks(partial(_forecast, self.shared), self.each, scale, grain))

    def correct(
        self, measured: Floats, noise: Floats, laplace: Floats, scale: Floats, grain: Floats
    ) -> tuple[Surprise, Belief]:
        """Take in a measurement. `laplace` is the part of its `noise` that the publisher added."""
        arrays = self.each, measured, noise, scale, grain
        pooled = _POOLED_MEMORY * self.shared
        surprise = Surprise(*by_blocks(partial(_score, self.shared, pooled), *arrays))
        self.shared[:] = np.maximum(pooled - pooled.max(), -_MOST_POOLED)
        return surprise, Belief(*by_blocks(partial(_update, self.shared), *arrays, laplace))


def _forecast(pooled: Floats, state: Floats, scale: Floats, grain: Floats) -> Belief:
    level, _, of_level, *_, record = state
    weights, passing = _weights(record, pooled), scatter(scale, grain)
    return Belief(*_mix(weights, level, of_level + passing), _drift(weights, state, scale, passing))


def _score(
    pooled: Floats,
    new_pooled: Floats,
    state: Floats,
    measured: Floats,
    noise: Floats,
    scale: Floats,
    grain: Floats,
) -> Surprise:
    """Add each filter's log-likelihood to its own record and to `new_pooled`."""
    level, _, of_level, *_, record = state
    weights = _weights(record, pooled)
    surprise, expected = measured - level, of_level + scatter(scale, grain) + noise
    jump = _jump(surprise, expected)
    log_likelihood = -(np.log(expected + jump) + np.minimum(surprise**2 / expected, _JUMP**2)) / 2
    record[:] = _OWN_MEMORY * record + _OWN_SAY * log_likelihood
    new_pooled += _POOLED_SAY * log_likelihood.sum(1, keepdims=True)
    gain = (of_level + _LASTING * jump) / (expected + jump)
    return Surprise(*_mix(weights, surprise, expected), _average(weights, gain))


def _update(
    pooled: Floats,
    state: Floats,
    measured: Floats,
    noise: Floats,
    scale: Floats,
    grain: Floats,
    laplace: Floats,
) -> Belief:
    level, motion, of_level, of_both, of_motion, record = state
    surprise, passing = measured - level, scatter(scale, grain)
    expected = of_level + passing + noise
    jump = _jump(surprise, expected)
    # Laplace noise has heavy tails, so where it rules, a large surprise is more likely to be noise.
    deviations = np.minimum(np.abs(surprise) / np.sqrt(expected), _JUMP)
    noise = noise + laplace**2 / expected * (deviations - 1) / 2

    of_level += _LASTING * jump
    fleeting = passing + (1 - _LASTING) * jump
    total = of_level + fleeting + noise
    level += of_level / total * surprise
    motion += of_both / total * surprise
    of_motion -= of_both**2 / total
    variance = noise * (of_level + fleeting) / total
    state[2:4] *= (fleeting + noise) / total
    # After a very long gap, rounding could leave a covariance that makes variances negative.
    np.maximum(of_motion, of_both**2 / of_level, out=of_motion)

    weights = _weights(record, pooled)
    share = _mix(weights, measured - noise / total * surprise, variance)
    return Belief(*share, _drift(weights, state, scale, passing))


def _jump(surprise: Floats, expected: Floats) -> Floats:
    """Return the variance that a filter lacks to explain its surprise."""
    return np.maximum(surprise**2 - _JUMP**2 * expected, 0)


def _drift(weights: Floats, state: Floats, scale: Floats, passing: Floats) -> Floats:
    _, motion, _, _, of_motion, _ = state
    push, _, noise, *_ = transition(_HORIZON)
    lasting = (push**2 * (motion**2 + of_motion) + noise * scale) / _HORIZON
    return _average(weights, lasting + 2 * passing)  # This epoch's scatter, and the later one's.


def _weights(record: Floats, pooled: Floats) -> Floats:
    logs = record + (pooled + LOG_PRIOR)
    weights = np.exp(np.maximum(logs - logs.max(0), -100))  # Underflow is slow.
    return np.asarray(weights / weights.sum(0))


def _mix(weights: Floats, means: Floats, variances: Floats) -> tuple[Floats, Floats]:
    mean = _average(weights, means)
    return mean, _average(weights, variances + (means - mean) ** 2)


def _average(weights: Floats, values: Floats) -> Floats:
    return np.asarray(np.einsum("fb,fb->b", weights, values))
