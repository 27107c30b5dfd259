"""A category: one label of a list, `other` for any that is not listed, or `none` for no value."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from enum import Enum
from typing import TYPE_CHECKING, Any, Self
from unicodedata import normalize

from hushgram_common import keys, limits
from hushgram_common.bins import NONE, OTHER
from hushgram_common.errors import InputError
from hushgram_common.keys import Table
from hushgram_common.kinds.base import Histogram, Reading
from hushgram_common.kinds.values import to_label

if TYPE_CHECKING:
    from hushgram_common.arrays import Floats, Ints

_MAX_LABELS = limits.MAX_BINS - 2
_LABELS_IN_A_QUESTION = 10


class Category(Histogram):
    """Labels take the first of `capacity` slots, and `other` and `none` the two after those."""

    name = "category"
    keys = ("labels", "capacity")
    fixed_keys = ()
    oracles = ("auto", "grr", "sue", "oue", "subset")
    reading = Reading.LABELS
    takes_numbers = False
    quantile_edges = ()

    def __init__(self, labels: Sequence[str], capacity: int) -> None:
        self.labels = tuple(labels)
        self.bins = (*labels, OTHER, NONE)
        self.size = capacity + 2
        self.slots = (*range(len(labels)), capacity, capacity + 1)
        self._capacity = capacity
        self._other, self._none = len(labels), len(labels) + 1
        # An accent can be spelled in two ways, which look the same.
        self._places = {normalize("NFC", label): place for place, label in enumerate(labels)}
        self._places |= {label: place for place, label in enumerate(labels)}

    @classmethod
    def parse(cls, table: Table) -> Self:
        labels = keys.required(table, "labels", _labels)
        least = len(labels)
        return cls(labels, keys.optional(table, "capacity", keys.whole(least, _MAX_LABELS), least))

    def resolved(self) -> Table:
        return {"labels": list(self.labels), "capacity": self._capacity}

    def fingerprint_fields(self) -> Sequence[str | float]:
        return self.labels

    def question(self) -> str:
        listed, unlisted = self.labels[:_LABELS_IN_A_QUESTION], self.labels[_LABELS_IN_A_QUESTION:]
        more = f" and {len(unlisted):,} more" if unlisted else ""
        return f"one of {', '.join(listed)}{more}, or other, or none"

    def encode(self, value: object) -> float:
        if type(value) is str:
            return self._place(value)
        if isinstance(value, Enum) and value.name in self._places:
            # The members of an enum often have numbers for values, and the labels for names.
            spelled = to_label(value) if isinstance(value.value, str | int) else None
            return self._places.get(spelled or value.name, self._places[value.name])
        label = to_label(value)
        return self._none if label is None else self._place(label)

    def from_text(self, text: str) -> object:
        return text

    def bin_of(self, encoded: float, dither: float) -> int:
        return int(encoded)

    def bins_of(self, encoded: Floats, dithers: Callable[[], Floats]) -> Ints:
        from hushgram_common.bulk.elements import as_places

        return as_places(encoded, len(self.bins))

    def made_up(self, levels: Floats) -> Floats:
        import numpy as np

        zipf = np.cumsum(1 / np.arange(1, len(self.labels) + 1))
        return np.searchsorted(zipf[:-1] / zipf[-1], levels).astype(np.float64)

    def _place(self, label: str) -> int:
        return self._places.get(label, self._places.get(normalize("NFC", label), self._other))


def _labels(value: Any) -> list[str]:
    if not isinstance(value, list) or not value:
        raise InputError('must be a list of at least one label, like ["chrome", "firefox"]')
    if len(value) > _MAX_LABELS:
        raise InputError(f"{len(value):,} are too many; keep {_MAX_LABELS:,} at most")
    seen = set()
    for label in value:
        if not isinstance(label, str) or not 0 < len(label) <= limits.MAX_LABEL_LENGTH:
            raise InputError(
                f"{label!r:.60} must be text in quotes, "
                f"of 1 to {limits.MAX_LABEL_LENGTH} characters"
            )
        if label in (OTHER, NONE):
            raise InputError(f"every category has a bin {label!r}; remove or rename this label")
        if label in seen:
            raise InputError(f"{label!r} is listed twice; remove one")
        seen.add(label)
    return value
