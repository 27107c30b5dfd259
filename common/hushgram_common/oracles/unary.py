"""Unary encodings: independent bits, the own bin's set with probability p and any other's with q.

Two bins change the law of two bits, so the worst ratio of a report's chances is
p (1 - q) / (q (1 - p)).
"""

import functools
import math
from fractions import Fraction

import numpy as np
from numpy.typing import NDArray

from hushgram_common.basic import epsilon2probability
from hushgram_common.oracles.base import Rows
from hushgram_common.oracles.masks import MaskOracle, pack
from hushgram_common.randomness import biased_bytes, coins, uniform_fractions

_LOG_NEGLIGIBLE = math.log(2**-64)


class Unary(MaskOracle):
    def _perturb_one(self, own: int) -> bytes:
        draws = uniform_fractions(self.size)
        bits = draws < self.q
        bits[own] = draws[own] < self.p
        return pack(bits)

    def _perturb_many(self, bins: NDArray[np.uint16]) -> Rows:
        noise = biased_bytes(self.q, len(bins) * self.report_bytes)
        own_byte = np.arange(0, len(noise), self.report_bytes) + (bins >> 3)
        own_bit = 1 << (bins & 7).astype(np.uint8)
        # The own bit is cleared before its own draw, or it would be set more often than p.
        noise[own_byte] = noise[own_byte] & ~own_bit | own_bit * coins(self.p, len(bins))
        noise[self.report_bytes - 1 :: self.report_bytes] &= self._last_byte
        return noise

    @functools.cached_property
    def weights(self) -> range:
        """The weights that an honest report has with probability 2**-64 or more."""
        p, q, others = self.p, self.q, self.size - 1
        ones = np.arange(others)
        log_steps = np.log((others - ones) / (ones + 1) * q / (1 - q))
        log_binomial = np.cumsum(np.r_[others * math.log1p(-q), log_steps])
        own_clear = np.r_[log_binomial + math.log1p(-p), -np.inf]
        own_set = np.r_[-np.inf, log_binomial + math.log(p)]
        likely = np.flatnonzero(np.logaddexp(own_clear, own_set) >= _LOG_NEGLIGIBLE)
        return range(likely[0], likely[-1] + 1)


class Sue(Unary):
    """Symmetric: `random_response` at half of epsilon on each bit of a one-hot vector."""

    name = "sue"

    def __init__(self, size: int, epsilon: float) -> None:
        p = Fraction(epsilon2probability(epsilon / 2))
        super().__init__(size, epsilon, p, 1 - p, k=0)


class Oue(Unary):
    """Optimized: the own bit is a fair coin, and all of epsilon goes to keeping the rest clear."""

    name = "oue"

    def __init__(self, size: int, epsilon: float) -> None:
        q = 1 - Fraction(epsilon2probability(epsilon))
        super().__init__(size, epsilon, Fraction(1, 2), q, k=0)
