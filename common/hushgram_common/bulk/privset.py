"""PrivSet for many devices. Their sets come as a row each, in any order."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from hushgram_common.arrays import Ints
from hushgram_common.bulk.base import FindBins, Rows
from hushgram_common.bulk.subset import BulkSubset, choose
from hushgram_common.oracles.privset import PrivSet
from hushgram_common.randomness import coins, random_bytes, uniform_below


class BulkPrivSet(BulkSubset):
    oracle: PrivSet

    def _perturb(self, bins: NDArray[np.uint16]) -> Rows:
        return self._reports(bins)

    def _perturb_lazily(self, chunk: slice, find_bins: FindBins) -> Rows:
        return self._reports(find_bins(chunk))

    def _reports(self, sets: NDArray[Any]) -> Rows:
        count, members = len(sets), self.oracle.members
        sets = sets.reshape(count, members).astype(np.uint16)
        meets = coins(self.oracle.meets, count)
        first = np.full(count, members)  # Past the last, where the report misses the set.
        first[meets] = self._first_members(int(meets.sum()))
        # A report has its first member and none before it. The rest of it is uniform.
        excluded = self._masks(sets[:, 0])
        for column in range(1, members):
            self._add_bits(excluded, sets[:, column], where=column <= first)
        own = self._masks(sets[np.arange(count), first % members]) * meets
        chosen = choose(self._all_bins[:, None] ^ excluded, np.uint16(self.oracle.k) - meets)
        return self._packed(chosen | own)

    def _first_members(self, count: int) -> Ints:
        """Return the first member of each of these reports, which meet their sets.

        A member is offered at random, and taken if the other k - 1 bins miss those before it.
        """
        oracle = self.oracle
        first = uniform_below(oracle.members, count, random_bytes)
        refused = np.zeros(count, np.bool_)
        for before in range(oracle.members - 1) if oracle.k > 1 else ():
            hits = uniform_below(oracle.size - 1 - before, count, random_bytes) < oracle.k - 1
            refused |= hits & (before < first)
        if refused.any():
            first[refused] = self._first_members(int(refused.sum()))
        return first
