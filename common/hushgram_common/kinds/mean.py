"""A mean: a number, rounded by chance to one end of its range, so that it is right on average."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Self

from hushgram_common import keys
from hushgram_common.bins import Bins
from hushgram_common.errors import InputError
from hushgram_common.keys import Table
from hushgram_common.kinds.base import Kind, Reading
from hushgram_common.kinds.values import number_from_text, to_number

if TYPE_CHECKING:
    from hushgram_common.arrays import Floats, Ints


class Mean(Kind):
    name = "mean"
    keys = fixed_keys = ("lower", "upper", "default")
    oracles = ("auto", "grr")
    reading = Reading.NUMBER
    takes_numbers = True
    rounds = True

    bins = ("lower", "upper")
    size = 2
    slots = (0, 1)
    quantile_edges = ()

    def __init__(self, lower: float, upper: float, default: float) -> None:
        if not lower < upper:
            raise InputError(f"lower {lower:g} must be less than upper {upper:g}")
        if not lower <= default <= upper:
            raise InputError(f"default {default:g} must be from {lower:g} to {upper:g}")
        self._lower, self._upper, self._default = lower, upper, default
        self.grid = (lower, upper)

    @classmethod
    def parse(cls, table: Table) -> Self:
        return cls(*(keys.required(table, key, keys.number) for key in cls.keys))

    def resolved(self) -> Table:
        return {"lower": self._lower, "upper": self._upper, "default": self._default}

    def fingerprint_fields(self) -> Sequence[str | float]:
        return self._lower, self._upper, self._default

    def question(self) -> str:
        return f"a number from {self._lower:g} to {self._upper:g}, sent as one bit"

    def encode(self, value: object) -> float:
        return to_number(value)

    def from_text(self, text: str) -> object:
        return number_from_text(text)

    def bin_of(self, encoded: float, dither: float) -> int:
        from hushgram_common.basic import discretization

        value = min(max((encoded, self._default)[math.isnan(encoded)], self._lower), self._upper)
        return int(discretization(value, self._lower, self._upper, dither) == self._upper)

    def bins_of(self, encoded: Floats, dithers: Callable[[], Floats]) -> Ints:
        import numpy as np

        from hushgram_common.basic import discretization

        ends = discretization(self._clamped(encoded), self._lower, self._upper, dithers())
        return np.asarray(ends == self._upper, np.int64)

    def true_counts(self, encoded: Floats) -> Floats:
        import numpy as np

        up = self._chances(encoded).sum()
        return np.array([len(encoded) - up, up])

    def rounding_variance(self, encoded: Floats) -> float:
        chances = self._chances(encoded)
        return float(chances @ (1 - chances))

    def made_up(self, levels: Floats) -> Floats:
        return self._lower + levels**1.5 * (self._upper - self._lower)

    def shown_bins(self, bins: Bins) -> Bins:
        return ("mean",)

    def in_units(self, shares: Floats) -> tuple[float, ...]:
        _, upper_share = shares.tolist()
        return (self._lower + upper_share * (self._upper - self._lower),)

    def _chances(self, encoded: Floats) -> Floats:
        return (self._clamped(encoded) - self._lower) / (self._upper - self._lower)

    def _clamped(self, encoded: Floats) -> Floats:
        import numpy as np

        values = np.where(np.isnan(encoded), self._default, np.asarray(encoded, np.float64))
        return np.clip(values, self._lower, self._upper)
