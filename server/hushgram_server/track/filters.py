"""For each bin, a bank of small Kalman filters, weighted by how well each has predicted.

A filter's state is the bin's level and a motion that moves the level and fades. Each filter
assumes one kind of change, at one speed, plus a scatter that lasts for a single epoch.
"""

import functools
from typing import NamedTuple

import numpy as np

from hushgram_common.arrays import Floats

_JUMP = 4.5  # A surprise of more standard deviations than this widens the filter to take it in.
_LASTING = 1 / 3  # The part of a jump that is expected to last.
# Each record of log-likelihoods has a memory, and a say in the weights.
_OWN_MEMORY, _OWN_SAY = 0.995, 0.4
_POOLED_MEMORY, _POOLED_SAY = 0.99, 0.33
_MOST_POOLED = 5.0  # So that a bin unlike all the others can still choose its own filter.
_HORIZON = 10  # Epochs over which a steady drift must cover what a trend does.


def _models() -> tuple[Floats, ...]:
    """Return columns with a row for each filter. Variances are for one epoch and a scale of 1."""
    kinds = [  # Least and most variance, speeds; what it moves: level, motion; push, fade.
        (3e-7, 2e-1, 8, 1, 0, 0.0, 0.0),  # A random walk.
        (1e-8, 1e-4, 4, 0, 1, 1.0, 0.995),  # A trend that bends slowly.
        (1e-5, 1e-2, 4, 1, 1, -0.2, 0.8),  # A swing that returns.
    ]
    rows = []
    for rank, scatter in enumerate([0, 3e-4, 2e-3, 1e-2]):
        for least, most, speeds, level, motion, push, fade in kinds:
            for speed, variance in enumerate(np.geomspace(least, most, speeds)):
                log_prior = -rank / 2 - 2 * speed / (speeds - 1)
                noise = variance * np.array([level, level * motion, motion])
                rows.append((*noise, push, fade, scatter, rank > 1, log_prior))
    return tuple(np.array(rows).T[:, :, None])


*_NOISE, _PUSH, _FADE, _SCATTER, _GRAINY, _LOG_PRIOR = _models()


class Moments(NamedTuple):
    mean: Floats
    variance: Floats


class Correction(NamedTuple):
    """What a measurement did, for each bin, in the mixture of its filters."""

    surprise: Moments  # The measurement less its forecast, and the variance expected of that.
    gain: Floats  # The part of the surprise that went into the level.
    noise: Moments  # What the measurement's noise probably was.


class Filters:
    """`scale` is how much each bin is prone to move, and `grain` is a variance that it may have
    because it is a share of few devices."""

    def __init__(self, size: int) -> None:
        self.each = np.zeros((6, len(_PUSH), size))
        self.shared = np.zeros((len(_PUSH), 1))  # The pooled record.
        self.each[2] = 1  # Nothing is known of the level.

    def advance(self, epochs: int, scale: Floats) -> None:
        level, motion, of_level, of_both, of_motion, _ = self.each
        push, fade, *noise = _transition(epochs)
        level += push * motion
        motion *= fade
        pushed = of_both + push * of_motion
        of_level += push * (of_both + pushed) + noise[0] * scale
        of_both[:] = fade * pushed + noise[1] * scale
        of_motion[:] = fade**2 * of_motion + noise[2] * scale

    def forecast(self, scale: Floats, grain: Floats) -> Moments:
        level, _, of_level, *_ = self.each
        return _mix(self._weights(), level, of_level + _SCATTER * scale + _GRAINY * grain)

    def correct(self, measured: Floats, noise: Floats, scale: Floats, grain: Floats) -> Correction:
        level, motion, of_level, of_both, of_motion, record = self.each
        before = self._weights()
        surprise = measured - level
        passing = _SCATTER * scale + _GRAINY * grain + noise
        expected = of_level + passing
        squared = surprise**2
        jump = np.maximum(squared - _JUMP**2 * expected, 0)
        total = expected + jump
        self._score(-(np.log(total) + np.minimum(squared / expected, _JUMP**2)) / 2)

        of_level += _LASTING * jump
        gain, motion_gain = of_level / total, of_both / total
        kept = (passing + (1 - _LASTING) * jump) / total  # 1 - gain, without the rounding.
        level += gain * surprise
        motion += motion_gain * surprise
        of_motion -= motion_gain * of_both
        of_level *= kept
        of_both *= kept

        blame = noise / total
        return Correction(
            surprise=_mix(before, surprise, expected),
            gain=_average(before, gain),
            noise=_mix(self._weights(), blame * surprise, noise * (1 - blame)),
        )

    def drift(self, scale: Floats, grain: Floats) -> Floats:
        """Return a variance for each epoch that covers the changes of the epochs to come."""
        _, motion, _, _, of_motion, _ = self.each
        push, _, noise, *_ = _transition(_HORIZON)
        lasting = (push**2 * (motion**2 + of_motion) + noise * scale) / _HORIZON
        passing = 2 * (_SCATTER * scale + _GRAINY * grain)  # This epoch's and the later one's.
        return _average(self._weights(), lasting + passing)

    def _score(self, log_likelihood: Floats) -> None:
        record = self.each[5]
        record *= _OWN_MEMORY
        record += _OWN_SAY * log_likelihood
        pooled = _POOLED_MEMORY * self.shared + _POOLED_SAY * log_likelihood.sum(1, keepdims=True)
        self.shared[:] = np.maximum(pooled - pooled.max(), -_MOST_POOLED)

    def _weights(self) -> Floats:
        logs = self.each[5] + (self.shared + _LOG_PRIOR)
        weights = np.exp(np.maximum(logs - logs.max(0), -100))  # Underflow is slow.
        return np.asarray(weights / weights.sum(0))


@functools.lru_cache(maxsize=256)
def _transition(epochs: int) -> tuple[Floats, ...]:
    """Return the push, the fade and the three noise terms of that many epochs, by halving."""
    if epochs == 1:
        return _PUSH, _FADE, *_NOISE
    push, fade, level, both, motion = _transition(epochs // 2)
    then_push, then_fade, *then = _transition(epochs - epochs // 2)
    return (
        push + then_push * fade,
        fade * then_fade,
        level + then_push * (2 * both + then_push * motion) + then[0],
        then_fade * (both + then_push * motion) + then[1],
        then_fade**2 * motion + then[2],
    )


def _mix(weights: Floats, means: Floats, variances: Floats) -> Moments:
    mean = _average(weights, means)
    return Moments(mean, _average(weights, variances + (means - mean) ** 2))


def _average(weights: Floats, values: Floats) -> Floats:
    return np.asarray(np.einsum("fb,fb->b", weights, values))
