"""What all oracles share: checking arguments, working in chunks, and recovery."""

import io
from abc import ABC, abstractmethod
from fractions import Fraction
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hushgram_common.arrays import Floats, Ints
from hushgram_common.basic import as_numbers, unbiased_count
from hushgram_common.errors import InputError

Rows = NDArray[np.uint8]
"""Packed reports, one in each row."""

# A chunk is large enough to hide the cost of calling NumPy, and small enough to stay in cache.
_CHUNK_REPORTS = 2**16
_CHUNK_BYTES = 2**19


def largest(column: NDArray[Any]) -> int:
    # On the few reports of a typical upload, this takes a fifth of the time of `max`.
    return int(column.item(column.argmax()))


class Oracle(ABC):
    """A way to randomize one of `size` bins into a report of `report_bytes` bytes.

    A report supports its own bin with probability `exact_p`, and any other with `exact_q`. Those
    fractions are the samplers' real rates, after rounding; `p` and `q` are the same as floats.
    Every report supports exactly `k` bins, or any number where `k` is 0.
    """

    name: ClassVar[str]

    def __init__(
        self, size: int, epsilon: float, p: Fraction, q: Fraction, k: int, report_bytes: int
    ) -> None:
        if p <= q:
            raise InputError(f"epsilon {epsilon} is so small that reports are pure noise; raise it")
        self.size, self.epsilon, self.k, self.report_bytes = size, epsilon, k, report_bytes
        self.exact_p, self.exact_q = p, q
        self.p, self.q = float(p), float(q)
        self._chunk = min(_CHUNK_REPORTS, _CHUNK_BYTES // report_bytes)

    def __repr__(self) -> str:
        return f"oracle({self.name!r}, size={self.size}, epsilon={self.epsilon})"

    def perturb(self, bins: ArrayLike) -> bytes:
        """Return one randomized report for each bin, end to end."""
        bins = as_numbers(bins, "bins")
        if bins.ndim > 1 or (bins.size and bins.dtype.kind == "f"):
            raise InputError("bins must be a flat array of integers")
        if bins.size == 1:
            own = int(bins.item())
            self._require_bins(own, own)
            return self._perturb_one(own)
        # BytesIO fills this buffer in place and hands it over, so the payload is never held twice.
        payload = io.BytesIO(bytes(len(bins) * self.report_bytes))
        for chunk in self._chunks(bins):
            self._require_bins(chunk.min(), chunk.max())
            payload.write(self._perturb_many(chunk.astype(np.uint16)).data)
        return payload.getvalue()

    def check(self, payload: bytes, count: int) -> None:
        """Refuse a payload with a report that this oracle cannot make, or all but never does."""
        for chunk in self._chunks(self._rows(payload, count)):
            self._check(chunk)

    def tally(self, payload: bytes, count: int) -> Ints:
        """Return how many of the reports support each bin. `check` an untrusted payload first."""
        return self._tally(self._rows(payload, count))

    def recover(self, tally: ArrayLike, count: int) -> Floats:
        """Return the unbiased number of devices in each bin, which may be negative."""
        counts: Floats = unbiased_count(as_numbers(tally, "tally"), count, self.p, self.q)
        return counts

    @abstractmethod
    def _perturb_one(self, own: int) -> bytes:
        """A device's path. Neither its bin nor whether it lies may change the work done."""

    @abstractmethod
    def _perturb_many(self, bins: NDArray[np.uint16]) -> NDArray[Any]:
        """A fleet's path, with the same law. The result's memory holds the packed reports."""

    @abstractmethod
    def _check(self, rows: Rows) -> None: ...

    @abstractmethod
    def _tally(self, rows: Rows) -> Ints: ...

    def _require_bins(self, lowest: int, highest: int) -> None:
        if lowest < 0 or highest >= self.size:
            raise InputError(f"every bin must be from 0 to {self.size - 1}")

    def _beyond_last_bin(self) -> InputError:
        return InputError(f"a report supports a bin beyond the last of {self.size}")

    def _rows(self, payload: bytes, count: int) -> Rows:
        flat = np.frombuffer(payload, np.uint8)
        if len(flat) != count * self.report_bytes:
            raise InputError(
                f"the payload has {len(flat)} bytes, but {count} reports "
                f"of {self.name} with {self.size} bins take {count * self.report_bytes}"
            )
        return flat.reshape(-1, self.report_bytes)

    def _chunks(self, array: NDArray[Any]) -> list[NDArray[Any]]:
        return [array[start : start + self._chunk] for start in range(0, len(array), self._chunk)]
