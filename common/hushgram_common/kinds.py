"""The four kinds of metric: what their bins are, and which values they take.

`encode` turns a value into the one number that `reports.randomize` needs. Its errors never
quote the value. `size` is the number of bins that the oracle sees, and `slots` lists those in use.
"""

import math
from collections.abc import Collection, Sequence
from contextlib import suppress
from itertools import pairwise
from typing import SupportsFloat

from hushgram_common.errors import InputError

OTHER = "other"
NONE = "none"


class Flag:
    name = "flag"
    size = 2
    slots: Sequence[int] = (0, 1)
    bins: tuple[str, ...] = ("false", "true")

    def encode(self, value: object) -> float:
        number = _number(value, "True, False or None")
        if not (number in (0, 1) or math.isnan(number)):
            raise InputError("the value must be True, False or None")
        return float(number == 1)


class Category:
    """Labels take the first slots. `other` and `none` follow the capacity, so they never move."""

    name = "category"

    def __init__(self, labels: Sequence[str], capacity: int) -> None:
        self.labels = tuple(labels)
        self.capacity = capacity
        self.size = capacity + 2
        self.slots: Sequence[int] = (*range(len(labels)), capacity, capacity + 1)
        self.bins = (*labels, OTHER, NONE)
        self._slot_of = {label: slot for slot, label in enumerate(labels)}

    def encode(self, value: object) -> float:
        if value is None or (isinstance(value, float) and math.isnan(value)):
            return self.capacity + 1
        if isinstance(value, Collection) and not isinstance(value, str):
            raise InputError(f"the value must be a label or None, not this {type(value).__name__}")
        return self._slot_of.get(value if isinstance(value, str) else str(value), self.capacity)


class Buckets:
    name = "buckets"

    def __init__(self, edges: Sequence[float]) -> None:
        self.edges = tuple(edges)
        self.size = len(edges)
        self.slots: Sequence[int] = range(self.size)
        spelled = [repr(float(edge)).removesuffix(".0") for edge in edges]
        self.bins = (*(f"[{low}, {high})" for low, high in pairwise(spelled)), NONE)

    def encode(self, value: object) -> float:
        return _number(value, "a number or None")


class Mean:
    """Its two slots are the ends of the range. Readers get one bin, in the value's own units."""

    name = "mean"
    size = 2
    slots: Sequence[int] = (0, 1)
    bins: tuple[str, ...] = ("mean",)

    def __init__(self, lower: float, upper: float, default: float) -> None:
        self.lower = lower
        self.upper = upper
        self.default = default

    def encode(self, value: object) -> float:
        return _number(value, "a number or None")


Kind = Flag | Category | Buckets | Mean


def _number(value: object, expected: str) -> float:
    """NaN stands for no value."""
    if value is None:
        return math.nan
    if isinstance(value, int):
        return float(max(-(2**1023), min(value, 2**1023)))
    if isinstance(value, SupportsFloat) and not isinstance(value, str | bytes):
        with suppress(TypeError, ValueError, OverflowError):  # Their messages quote the value.
            return float(value)
    raise InputError(f"the value must be {expected}, not this {type(value).__name__}")
