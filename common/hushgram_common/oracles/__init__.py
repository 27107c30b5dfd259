"""The oracles: four ways to randomize a bin, and `auto`, which picks one. See docs/wire.md."""

import functools
from fractions import Fraction
from numbers import Integral

from hushgram_common.errors import InputError
from hushgram_common.limits import MAX_BINS
from hushgram_common.oracles.base import Oracle
from hushgram_common.oracles.grr import Grr
from hushgram_common.oracles.subset import Subset
from hushgram_common.oracles.unary import Oue, Sue
from hushgram_common.rounding import check_epsilon

__all__ = ["Oracle", "oracle"]

_ORACLES: dict[str, type[Grr | Sue | Oue | Subset]] = {
    "grr": Grr,
    "sue": Sue,
    "oue": Oue,
    "subset": Subset,
}


def oracle(name: str, size: int, epsilon: float) -> Oracle:
    """Return the oracle of that name for `size` bins, whose every report spends `epsilon`.

    >>> oue = oracle("oue", size=64, epsilon=1.0)
    >>> payload = oue.perturb([3, 3, 7])
    >>> counts = oue.recover(oue.tally(payload, 3), 3)
    """
    if name not in ("auto", *_ORACLES):
        raise InputError(f"unknown oracle {name!r}; use auto, grr, sue, oue or subset")
    if not (isinstance(size, Integral) and 2 <= size <= MAX_BINS):
        raise InputError(f"size must be a whole number from 2 to {MAX_BINS}, not {size!r}")
    check_epsilon(epsilon)
    return _build(name, int(size), float(epsilon))


@functools.lru_cache(maxsize=4096)
def _build(name: str, size: int, epsilon: float) -> Oracle:
    if name == "auto":
        return _fastest_accurate(size, epsilon)
    return _ORACLES[name](size, epsilon)


def _fastest_accurate(size: int, epsilon: float) -> Oracle:
    """Return the fastest oracle within 5% of subset's variance, which is the lowest known."""
    fastest_first = [_build(name, size, epsilon) for name in ("grr", "oue", "subset")]
    allowed = _variance(fastest_first[-1]) * Fraction(105, 100)
    return next(each for each in fastest_first if _variance(each) <= allowed)


def _variance(of: Oracle) -> Fraction:
    """Return what one report adds to the variances of all the recovered counts together."""
    p, q = of.exact_p, of.exact_q
    return (p * (1 - p) + (of.size - 1) * q * (1 - q)) / (p - q) ** 2
