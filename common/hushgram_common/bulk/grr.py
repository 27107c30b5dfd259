"""Generalized randomized response for many devices."""

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from hushgram_common.arrays import Floats, Ints
from hushgram_common.basic import random_response, random_response_adjust
from hushgram_common.bulk.base import Bulk, FindBins, PackedReports, largest
from hushgram_common.randomness import random_bytes, uniform_below

if TYPE_CHECKING:
    from hushgram_common.oracles.grr import Grr

# Within these, one pass for each bin is quicker than `bincount`.
_FEW_BINS = 16
_MANY_REPORTS = 2**14


class BulkGrr(Bulk):
    oracle: "Grr"

    def __init__(self, oracle: "Grr") -> None:
        super().__init__(oracle)
        self._word = np.dtype(f"<u{oracle.report_bytes}")

    def _perturb(self, bins: NDArray[np.uint16]) -> NDArray[Any]:
        others = uniform_below(self.oracle.size - 1, len(bins), random_bytes).astype(np.uint16)
        return np.asarray(self.oracle.respond(bins, others), self._word)

    def _perturb_lazily(self, chunk: slice, find_bins: FindBins) -> NDArray[Any]:
        return np.asarray(self._one_supported_bin(chunk, find_bins), self._word)

    def _check(self, rows: PackedReports) -> None:
        if largest(rows.view(self._word)) >= self.oracle.size:
            raise self._beyond_last_bin()

    def _tally(self, rows: PackedReports) -> Ints:
        counts = np.zeros(self.oracle.size, np.int64)
        for chunk in self._chunks(rows):
            self._check(chunk)
            reports = chunk.view(self._word).ravel()
            if len(counts) <= _FEW_BINS and len(reports) >= _MANY_REPORTS:
                counts += [np.count_nonzero(reports == each) for each in range(len(counts))]
            else:
                counts += np.bincount(reports, minlength=len(counts))
        return counts


class BulkRandomResponse(BulkGrr):
    """On two bins, the basic functions do the work."""

    def _perturb(self, bins: NDArray[np.uint16]) -> NDArray[Any]:
        return np.asarray(random_response(bins, self.oracle.epsilon), self._word)

    def _perturb_lazily(self, chunk: slice, find_bins: FindBins) -> NDArray[Any]:
        return self._perturb(find_bins(chunk))

    def _recover(self, cells: Floats, count: int) -> Floats:
        # Noise can carry a cell beyond any sum of responses. Recovery is linear, so the excess is
        # scaled apart and added, where clipping alone would bias the count.
        possible = np.clip(cells, 0, count)
        excess = (cells - possible) / (self.oracle.p - self.oracle.q)
        counts: Floats = random_response_adjust(possible, count, self.oracle.epsilon) + excess
        return counts
