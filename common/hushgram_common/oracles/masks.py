"""Reports that hold one bit for each bin: bin i is bit `i % 8` of byte `i // 8`."""

import math
from abc import abstractmethod
from fractions import Fraction

import numpy as np
from numpy.typing import NDArray

from hushgram_common.arrays import Ints
from hushgram_common.errors import InputError
from hushgram_common.oracles.base import Oracle, Rows

# With fewer than this, unpacking the bits is faster than counting them in place.
_FEW_ROWS = 255
_FEW_BYTES = 2048


class MaskOracle(Oracle):
    """A report's weight is the number of bins that it supports."""

    def __init__(self, size: int, epsilon: float, p: Fraction, q: Fraction, k: int) -> None:
        super().__init__(size, epsilon, p, q, k, report_bytes=(size + 7) // 8)
        self._last_byte = 0xFF >> -size % 8

    @property
    @abstractmethod
    def weights(self) -> range:
        """The weights that `check` accepts."""

    def _check(self, rows: Rows) -> None:
        if self._last_byte != 0xFF and rows[:, -1].max() > self._last_byte:
            raise self._beyond_last_bin()
        allowed = self.weights
        if len(allowed) > self.size:
            return
        for weight in _extreme_weights(rows):
            if weight not in allowed:
                expected = self.k or f"{allowed[0]} to {allowed[-1]}"
                raise InputError(f"a report supports {weight} bins, but must support {expected}")

    def _tally(self, rows: Rows) -> Ints:
        if len(rows) < _FEW_ROWS or rows.size < _FEW_BYTES:
            counts: Ints = np.unpackbits(rows, axis=1, bitorder="little").sum(0, dtype=np.int64)
            return counts
        return _count_in_lanes(rows)


def pack(bits: NDArray[np.bool_]) -> bytes:
    return np.packbits(bits, bitorder="little").tobytes()


def _extreme_weights(rows: Rows) -> tuple[int, int]:
    if len(rows) <= 16:
        few = [int.from_bytes(row.data).bit_count() for row in rows]
        return min(few), max(few)
    word_weights = np.bitwise_count(rows.view(f"u{math.gcd(rows.shape[1], 8)}"))
    if word_weights.shape[1] < 32:
        # NumPy sums along a short row slowly, and down long columns quickly.
        word_weights = np.asfortranarray(word_weights)
    weights = word_weights.sum(axis=1, dtype=np.uint32)
    return int(weights.min()), int(weights.max())


def _count_in_lanes(rows: Rows) -> Ints:
    """Count each bit down the rows, without unpacking them.

    A byte is eight lanes of one bit. Parting its even lanes from its odd ones doubles their
    width, which makes room to add 3 rows, then 5 of those sums, then 17: 255 rows in one byte.
    """
    width = rows.shape[1]
    lanes = np.zeros((1, math.ceil(len(rows) / 255) * 255 * width), np.uint8)
    lanes[0, : rows.size] = rows.ravel()
    for bits, even, room in ((1, 0x55, 3), (2, 0x33, 5), (4, 0x0F, 17)):
        grouped = lanes.reshape(len(lanes), room, -1)
        parts = (grouped & even, grouped >> bits & even)
        lanes = np.concatenate([part.sum(axis=1, dtype=np.uint8) for part in parts])
    counts: Ints = lanes.reshape(8, -1, width).sum(axis=1, dtype=np.int64).T.ravel()
    return counts
