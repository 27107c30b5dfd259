"""The five basic functions, as sunDP defines them. Scalars give a scalar, and arrays an array.

No error quotes a value, since it may be a device's own.
"""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hushgram_common.errors import InputError
from hushgram_common.randomness import coin, coins, uniform_fractions
from hushgram_common.rounding import truth_probability

# Plain numbers skip NumPy, which would take ten times as long over one of them.
_NUMBER = int | float


def epsilon2probability(epsilon: ArrayLike, n: ArrayLike = 2) -> Any:
    """Return e**epsilon / (e**epsilon + n - 1), the chance of the truth among `n` answers.

    It is rounded down to a multiple of 2**-53, so it is never 1.

    >>> round(epsilon2probability(1.0), 4)
    0.7311
    """
    if isinstance(epsilon, _NUMBER) and isinstance(n, int) and n >= 2:
        return truth_probability(epsilon, 1, n - 1)
    epsilon, n = _broadcast(epsilon=as_numbers(epsilon, "epsilon"), n=as_numbers(n, "n"))
    if not np.all(np.isfinite(n) & (n >= 2) & (n == np.floor(n))):
        raise InputError("n must be a whole number of answers, at least 2")
    pairs = zip(epsilon.flat, n.flat, strict=True)
    found = [truth_probability(float(each), 1, int(answers) - 1) for each, answers in pairs]
    return _unwrap(np.reshape(found, n.shape))


def discretization(value: ArrayLike, lower: ArrayLike, upper: ArrayLike) -> Any:
    """Return `upper` with probability (value - lower) / (upper - lower), and else `lower`."""
    if isinstance(value, _NUMBER) and isinstance(lower, _NUMBER) and isinstance(upper, _NUMBER):
        low, high = float(lower), float(upper)
        if low <= value <= high and 0 < high - low < np.inf:
            return (lower, upper)[coin((float(value) - low) / (high - low))]
    lower, upper = _broadcast(lower=as_numbers(lower, "lower"), upper=as_numbers(upper, "upper"))
    with np.errstate(over="ignore", invalid="ignore"):
        width = np.subtract(upper, lower, dtype=np.float64)
    if not ((width > 0) & (width < np.inf)).all():
        raise InputError("lower must be less than upper, and the range between them finite")
    value, _ = _broadcast(value=as_numbers(value, "value"), lower=lower)
    if not ((lower <= value) & (value <= upper)).all():
        raise InputError("value must be from lower to upper; clamp it first")
    with np.errstate(under="ignore"):  # A host's np.seterr must not make a tiny value fail.
        chance = np.subtract(value, lower, dtype=np.float64) / width
    up = uniform_fractions(value.size).reshape(value.shape) < chance
    return _unwrap(np.where(up, upper, lower))


def perturbation(value: ArrayLike, perturbed_value: ArrayLike, epsilon: ArrayLike) -> Any:
    """Return `value` with probability `epsilon2probability(epsilon)`, else `perturbed_value`."""
    return keep_or_lie(value, perturbed_value, epsilon2probability(epsilon))


def random_response(value: ArrayLike, epsilon: ArrayLike) -> Any:
    """Return the bit `value` with probability `epsilon2probability(epsilon)`, else the other."""
    # The bit is made anew, or a kept True or -0.0 could be told from a lie by its spelling.
    if isinstance(value, _NUMBER):
        bit: Any = int(value == 1)
        valid = bit | (value == 0)
    else:
        value = as_numbers(value, "value")
        bit = (value == 1).astype(np.int64 if value.dtype == bool else value.dtype)
        valid = (value == bit).all()
    if not valid:
        raise InputError("value must be 0 or 1")
    return perturbation(bit, 1 - bit, epsilon)


def random_response_adjust(sum: ArrayLike, N: ArrayLike, epsilon: ArrayLike) -> Any:
    """Return the unbiased number of true ones behind `N` responses that add up to `sum`."""
    ones, reports, p = _broadcast(
        sum=as_numbers(sum, "sum"), N=as_numbers(N, "N"), epsilon=epsilon2probability(epsilon)
    )
    if not ((ones >= 0) & (ones <= reports) & np.isfinite(reports)).all():
        raise InputError("sum must be from 0 to N, the number of responses")
    if (p == 0.5).any():
        raise InputError("epsilon is so small that responses are pure noise; use at least 1e-15")
    return _unwrap(unbiased_count(ones, reports, p, 1 - p))


def keep_or_lie(truth: Any, lie: Any, p: Any) -> Any:
    """Return each truth with probability `p`, and else its lie."""
    if isinstance(truth, _NUMBER) and isinstance(lie, _NUMBER) and isinstance(p, float):
        return (lie, truth)[coin(p)]
    if isinstance(p, float):
        truth, lie = _broadcast(value=truth, perturbed_value=lie)
        keep = coins(p, truth.size).reshape(truth.shape)
    else:
        truth, lie, p = _broadcast(value=truth, perturbed_value=lie, epsilon=p)
        keep = uniform_fractions(truth.size).reshape(truth.shape) < p
    if truth.dtype == lie.dtype and truth.dtype.kind in "iu":
        # Ten times as fast as `where`, whose branches a processor cannot predict.
        return _unwrap(lie ^ (truth ^ lie) * keep)
    return _unwrap(np.where(keep, truth, lie))


def unbiased_count(tally: Any, reports: Any, p: Any, q: Any) -> Any:
    """The one recovery formula: a report supports its own bin with `p`, and any other with `q`."""
    return (tally - reports * q) / (p - q)


def as_numbers(value: ArrayLike, name: str) -> NDArray[Any]:
    # Asking NumPy for floats here would make it quote what it cannot convert.
    array = np.asarray(value)
    if array.dtype.kind not in "biuf":
        raise InputError(f"{name} must hold only ints or floats")
    return array


def _broadcast(**arguments: ArrayLike) -> tuple[NDArray[Any], ...]:
    try:
        return np.broadcast_arrays(*arguments.values())
    except ValueError:
        raise InputError(f"{', '.join(arguments)} must be scalars or of one shape") from None


def _unwrap(array: NDArray[Any]) -> Any:
    return array if array.ndim else array.item()
