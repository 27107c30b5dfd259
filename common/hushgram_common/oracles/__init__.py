"""The oracles: four ways to randomize a bin, and `auto`, which picks one. See docs/wire.md."""

import functools

from hushgram_common.errors import InputError
from hushgram_common.limits import MAX_BINS
from hushgram_common.oracles.first import Grr, Oracle, Oue, Subset, Sue

__all__ = ["Oracle", "oracle"]

_ORACLES = {"grr": Grr, "sue": Sue, "oue": Oue, "subset": Subset}


@functools.lru_cache(maxsize=4096)
def oracle(name: str, size: int, epsilon: float) -> Oracle:
    if not 2 <= size <= MAX_BINS:
        raise InputError(f"size must be a whole number from 2 to {MAX_BINS}, not {size}")
    if name == "auto":
        found = [kind(size, epsilon) for kind in (Grr, Oue, Subset)]
        return next(each for each in found if each.variance <= 1.05 * found[-1].variance)
    if name not in _ORACLES:
        raise InputError(f"unknown oracle {name!r}; use auto, grr, sue, oue or subset")
    return _ORACLES[name](size, epsilon)
