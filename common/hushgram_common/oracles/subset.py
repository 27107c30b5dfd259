"""Subset selection: exactly k bins, the own one among them with probability p, the rest all alike.

A subset's chance depends only on whether it holds the own bin, so the worst ratio is
p (size - k) / ((1 - p) k). Both paths give each other bin a random key and take the lowest keys.
"""

import bisect
import math
from fractions import Fraction

import numpy as np
from numpy.typing import NDArray

from hushgram_common.basic import keep_or_lie
from hushgram_common.oracles.base import Rows
from hushgram_common.oracles.masks import MaskOracle, pack
from hushgram_common.randomness import Unsigned, coins, random_words
from hushgram_common.rounding import odds, truth_probability


class Subset(MaskOracle):
    name = "subset"

    def __init__(self, size: int, epsilon: float) -> None:
        k = _best_k(size, odds(epsilon))
        p = Fraction(truth_probability(epsilon, k, size - k))
        super().__init__(size, epsilon, p, (k - p) / (size - 1), k)
        word_bytes = next((width for width in (1, 2, 4) if self.report_bytes <= width), 8)
        self._word = np.dtype(f"<u{word_bytes}")
        padded_bytes = math.ceil(self.report_bytes / word_bytes) * word_bytes
        self._all_bins = np.frombuffer((2**size - 1).to_bytes(padded_bytes, "little"), self._word)

    @property
    def weights(self) -> range:
        return range(self.k, self.k + 1)

    def _perturb_one(self, own: int) -> bytes:
        chosen = _random_order(self.size - 1)[: self.k]
        chosen += chosen >= own
        chosen[0] = keep_or_lie(own, int(chosen[0]), self.p)
        bits = np.zeros(self.size, np.bool_)
        bits[chosen] = True
        return pack(bits)

    def _perturb_many(self, bins: NDArray[np.uint16]) -> Rows:
        # A report is a column of words here, since NumPy is fastest along a long row.
        word_bits = 8 * self._word.itemsize
        own = np.zeros((len(self._all_bins), len(bins)), self._word)
        own[bins // word_bits, np.arange(len(bins))] = 1 << (bins % word_bits).astype(self._word)
        keep = coins(self.p, len(bins))
        chosen = _choose(self._all_bins[:, None] ^ own, np.uint16(self.k) - keep) | own * keep
        padded = np.ascontiguousarray(chosen.T, self._word).view(np.uint8)
        return np.ascontiguousarray(padded[:, : self.report_bytes])


def _best_k(size: int, odds: Fraction) -> int:
    """Return the first k whose variance is no more than the next one's, near size / (odds + 1)."""

    def is_enough(k: int) -> bool:
        return k * (k + 1) * odds**2 >= (size - k) * (size - k - 1)

    return bisect.bisect_left(range(size), True, lo=1, key=is_enough)


def _random_order(count: int) -> NDArray[np.intp]:
    while True:
        keys = random_words(count)
        order = keys.argsort()
        ranked = keys[order]
        # A tie would favour the earlier bin.
        if not np.count_nonzero(ranked[1:] == ranked[:-1]):
            return order


def _choose(candidates: Unsigned, wanted: NDArray[np.uint16]) -> Unsigned:
    """Choose `wanted` of each column's set bits, uniformly. Both arguments are used up.

    Each round draws the keys' next binary digit, which splits the candidates in two. If the lower
    half fits, all of it is chosen and the upper half plays on. If not, the lower half plays on.
    Only counts steer this, never positions, so all bins are treated alike.
    """
    chosen = np.zeros_like(candidates)
    while 4 * np.count_nonzero(wanted) > len(wanted):
        digits = random_words(candidates.size, candidates.dtype).reshape(candidates.shape)
        lower = candidates & digits
        counts = np.bitwise_count(lower).sum(axis=0, dtype=np.uint16)
        fits = counts <= wanted
        wanted -= counts * fits
        ones_where_fits = -fits.astype(candidates.dtype)
        candidates &= ones_where_fits
        candidates ^= lower
        lower &= ones_where_fits
        chosen |= lower
    unfinished = np.flatnonzero(wanted != 0)
    if len(unfinished):
        chosen[:, unfinished] |= _choose(candidates.take(unfinished, axis=1), wanted[unfinished])
    return chosen
