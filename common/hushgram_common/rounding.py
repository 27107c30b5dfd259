"""From epsilon to probabilities that provably spend no more than it.

Nothing here uses floating-point arithmetic. `odds` is below e**epsilon, the chance of the truth
rises with the odds, and that chance is then rounded down.
"""

import decimal
import functools
import math
from fractions import Fraction

from hushgram_common.errors import InputError

PRECISION = 53
"""Probabilities are multiples of 2**-PRECISION, so a float holds each, and its complement, exactly."""

# From here on every chance of the truth rounds to 1 - 2**-PRECISION, so more would change nothing.
_SATURATED_EPSILON = 200.0


@functools.lru_cache(maxsize=4096)
def truth_probability(epsilon: float, truths: int = 1, lies: int = 1) -> float:
    """Return the chance of picking a truth, when each weighs e**epsilon and each lie weighs 1."""
    weight = truths * odds(epsilon)
    return math.floor(weight / (weight + lies) * 2**PRECISION) / 2**PRECISION


def odds(epsilon: float) -> Fraction:
    """Return a lower bound on e**epsilon, good to 49 digits and at least 1."""
    if not 0 < epsilon < math.inf:
        raise InputError(f"epsilon must be a finite number above zero, not {epsilon}")
    context = decimal.Context(prec=50, Emin=-999, Emax=999, traps=[])
    # The decimal module's exp is correctly rounded, so the number before its result is too low.
    nearest = context.exp(decimal.Decimal.from_float(min(epsilon, _SATURATED_EPSILON)))
    return max(Fraction(context.next_minus(nearest)), Fraction(1))
