"""What all oracles share in bulk: checking arguments, working in chunks, and recovery."""

import io
from abc import ABC, abstractmethod
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hushgram_common.arrays import Floats, Ints
from hushgram_common.basic import unbiased_count
from hushgram_common.bulk.elements import as_numbers
from hushgram_common.errors import InputError
from hushgram_common.oracles.base import Oracle

Rows = NDArray[np.uint8]
"""Packed reports, one in each row."""

# A chunk is large enough to hide the cost of calling NumPy, and small enough to stay in cache.
_CHUNK_REPORTS = 2**16
_CHUNK_BYTES = 2**19


def largest(column: NDArray[Any]) -> int:
    # On the few reports of a typical upload, this takes a fifth of the time of `max`.
    return int(column.item(column.argmax()))


class Bulk(ABC):
    """The methods of an `Oracle` that take arrays. Every parameter is read from the oracle."""

    def __init__(self, oracle: Oracle) -> None:
        self.oracle = oracle
        self._chunk = min(_CHUNK_REPORTS, _CHUNK_BYTES // oracle.report_bytes)

    def perturb(self, bins: ArrayLike) -> bytes:
        bins = as_numbers(bins, "bins")
        if bins.ndim > 1 or (bins.size and bins.dtype.kind == "f"):
            raise InputError("bins must be a flat array of integers")
        if bins.size == 1:
            return self.oracle.perturb_one(int(bins.item()))
        # BytesIO fills this buffer in place and hands it over, so the payload is never held twice.
        payload = io.BytesIO(bytes(len(bins) * self.oracle.report_bytes))
        for chunk in self._chunks(bins):
            self.oracle.require_bins(chunk.min(), chunk.max())
            payload.write(self._perturb(chunk.astype(np.uint16)).data)
        return payload.getvalue()

    def check(self, payload: bytes, count: int) -> None:
        for chunk in self._chunks(self._rows(payload, count)):
            self._check(chunk)

    def tally(self, payload: bytes, count: int) -> Ints:
        return self._tally(self._rows(payload, count))

    def recover(self, tally: ArrayLike, count: int) -> Floats:
        cells = np.asarray(as_numbers(tally, "tally"), np.float64)
        if not np.isfinite(cells).all():
            raise InputError("tally must hold only finite numbers")
        return self._recover(cells, count)

    @abstractmethod
    def _perturb(self, bins: NDArray[np.uint16]) -> NDArray[Any]:
        """Return an array whose memory holds the packed reports."""

    @abstractmethod
    def _check(self, rows: Rows) -> None: ...

    @abstractmethod
    def _tally(self, rows: Rows) -> Ints: ...

    def _recover(self, cells: Floats, count: int) -> Floats:
        counts: Floats = unbiased_count(cells, count, self.oracle.p, self.oracle.q)
        return counts

    def _beyond_last_bin(self) -> InputError:
        return InputError(f"a report supports a bin beyond the last of {self.oracle.size}")

    def _rows(self, payload: bytes, count: int) -> Rows:
        flat, oracle = np.frombuffer(payload, np.uint8), self.oracle
        if len(flat) != count * oracle.report_bytes:
            raise InputError(
                f"the payload has {len(flat)} bytes, but {count} reports "
                f"of {oracle.name} with {oracle.size} bins take {count * oracle.report_bytes}"
            )
        return flat.reshape(-1, oracle.report_bytes)

    def _chunks(self, array: NDArray[Any]) -> list[NDArray[Any]]:
        return [array[start : start + self._chunk] for start in range(0, len(array), self._chunk)]
