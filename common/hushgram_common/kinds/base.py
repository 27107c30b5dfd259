"""What every kind of metric must say for itself. Nothing here has a default.

A value takes this way: `encode` makes it one number, `bin_of` makes that a bin, and the oracle
randomizes the bin's slot. A device must not load NumPy, so methods on arrays import it on use.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from enum import StrEnum
from typing import TYPE_CHECKING, ClassVar, Self

from hushgram_common.bins import Bins
from hushgram_common.keys import Table

if TYPE_CHECKING:
    from hushgram_common.arrays import Floats, Ints


class Reading(StrEnum):
    """How the numbers of a release are shown."""

    YES_OR_NO = "yes or no"  # The shares of `false` and `true`.
    LABELS = "labels"  # Shares, the largest first.
    RANGES = "ranges"  # Shares in their own order, and quantiles.
    NUMBER = "number"  # One figure, in the value's own units.


class Kind(ABC):
    name: ClassVar[str]
    keys: ClassVar[tuple[str, ...]]  # Its own, in `metrics.toml`.
    fixed_keys: ClassVar[tuple[str, ...]]  # Those of them that no later version may change.
    oracles: ClassVar[tuple[str, ...]]  # Those that it may be declared with.
    reading: ClassVar[Reading]
    takes_numbers: ClassVar[bool]  # And not labels.
    rounds: ClassVar[bool]  # A value goes to one of two bins by chance, which adds noise.

    bins: Bins  # What the server counts.
    size: int  # How many slots the oracle has,
    slots: Sequence[int]  # and which of them each bin is.
    grid: tuple[float, ...]  # The values that it rounds to. Another grid gets another map.
    quantile_edges: tuple[float, ...]  # Of its first bins; none if it has no quantiles.

    @classmethod
    @abstractmethod
    def parse(cls, table: Table) -> Self: ...

    @abstractmethod
    def resolved(self) -> Table:
        """Return all of its keys, so that no later change of a default can alter it."""

    @abstractmethod
    def fingerprint_fields(self) -> Sequence[str | float]:
        """Return all that gives its slots their meaning."""

    @abstractmethod
    def question(self) -> str:
        """Complete the sentence "It asks for ...", for the owner of a device."""

    @abstractmethod
    def encode(self, value: object) -> float:
        """Return an app's value as one number. No error may quote the value."""

    @abstractmethod
    def from_text(self, text: str) -> object:
        """Return the value that a command line means. No error may quote the text."""

    @abstractmethod
    def bin_of(self, encoded: float, dither: float) -> int:
        """Return a place in `bins`. A kind that rounds takes `dither`, from 0 to 1, as its draw."""

    @abstractmethod
    def bins_of(self, encoded: Floats, dithers: Callable[[], Floats]) -> Ints:
        """The same for many values. Only a kind that rounds asks for their dithers."""

    @abstractmethod
    def true_counts(self, encoded: Floats) -> Floats:
        """Return how many of these values each bin holds, on average over any rounding."""

    @abstractmethod
    def rounding_variance(self, encoded: Floats) -> float:
        """Return the variance that rounding these values adds to the count of a bin."""

    @abstractmethod
    def made_up(self, levels: Floats) -> Floats:
        """Return encoded values for a simulated fleet, one for each level from 0 to 1."""

    @abstractmethod
    def shown_bins(self, bins: Bins) -> Bins:
        """Return the names that readers get for these bins."""

    @abstractmethod
    def in_units(self, shares: Floats) -> tuple[float, ...]:
        """Return the numbers that readers get for the bins' shares, one for each shown bin."""


class Histogram(Kind):
    """A kind in which a value is in exactly one bin, and readers get each bin's share."""

    rounds = False
    grid = ()

    def true_counts(self, encoded: Floats) -> Floats:
        import numpy as np

        bins = self.bins_of(encoded, lambda: np.zeros(len(encoded)))
        return np.bincount(bins, minlength=len(self.bins)).astype(np.float64)

    def rounding_variance(self, encoded: Floats) -> float:
        return 0.0

    def shown_bins(self, bins: Bins) -> Bins:
        return bins

    def in_units(self, shares: Floats) -> tuple[float, ...]:
        return tuple(shares.tolist())
