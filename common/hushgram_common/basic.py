"""The five basic functions, as sunDP defines them. Each takes scalars or arrays.

Their errors never quote a value, since it may be a device's own.
"""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hushgram_common.errors import InputError
from hushgram_common.randomness import coin, coins
from hushgram_common.rounding import truth_probability


def epsilon2probability(epsilon: ArrayLike, n: ArrayLike = 2) -> Any:
    return truth_probability(float(epsilon), 1, int(n) - 1)


def discretization(value: ArrayLike, lower: ArrayLike, upper: ArrayLike) -> Any:
    value = np.asarray(value, dtype=float)
    if not np.all((lower <= value) & (value <= upper)):
        raise InputError("value must lie between lower and upper; clamp it first")
    up = coins(((value - lower) / (upper - lower)).ravel(), value.size).reshape(value.shape)
    return np.where(up, upper, lower)[()]


def perturbation(value: ArrayLike, perturbed_value: ArrayLike, epsilon: ArrayLike) -> Any:
    value = np.asarray(value)
    keep = coins(epsilon2probability(epsilon), value.size).reshape(value.shape)
    return np.where(keep, value, perturbed_value)[()]


def random_response(value: ArrayLike, epsilon: ArrayLike) -> Any:
    value = np.asarray(value)
    if not np.all((value == 0) | (value == 1)):
        raise InputError("value must be 0 or 1")
    return perturbation(value, 1 - value, epsilon)


def random_response_adjust(sum: ArrayLike, N: ArrayLike, epsilon: ArrayLike) -> Any:
    p = epsilon2probability(epsilon)
    return unbiased_count(np.asarray(sum), N, p, 1 - p)


def unbiased_count(tally: Any, reports: Any, p: Any, q: Any) -> Any:
    return (tally - reports * q) / (p - q)
