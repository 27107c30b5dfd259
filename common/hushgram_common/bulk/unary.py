"""Unary encodings for many devices."""

import functools
import math

import numpy as np
from numpy.typing import NDArray

from hushgram_common.bulk.base import Rows
from hushgram_common.bulk.masks import BulkMasks
from hushgram_common.randomness import biased_bytes, coins

_LOG_NEGLIGIBLE = math.log(2**-64)


class BulkUnary(BulkMasks):
    def _perturb(self, bins: NDArray[np.uint16]) -> Rows:
        oracle = self.oracle
        noise = biased_bytes(oracle.q, len(bins) * oracle.report_bytes)
        own_byte = np.arange(0, len(noise), oracle.report_bytes) + (bins >> 3)
        own_bit = 1 << (bins & 7).astype(np.uint8)
        # The own bit is cleared before its own draw, or it would be set more often than p.
        noise[own_byte] = noise[own_byte] & ~own_bit | own_bit * coins(oracle.p, len(bins))
        noise[oracle.report_bytes - 1 :: oracle.report_bytes] &= oracle.last_byte
        return noise

    @functools.cached_property
    def weights(self) -> range:
        """The weights that an honest report has with probability 2**-64 or more."""
        p, q, others = self.oracle.p, self.oracle.q, self.oracle.size - 1
        ones = np.arange(others)
        log_steps = np.log((others - ones) / (ones + 1) * q / (1 - q))
        log_binomial = np.cumsum(np.r_[others * math.log1p(-q), log_steps])
        own_clear = np.r_[log_binomial + math.log1p(-p), -np.inf]
        own_set = np.r_[-np.inf, log_binomial + math.log(p)]
        likely = np.flatnonzero(np.logaddexp(own_clear, own_set) >= _LOG_NEGLIGIBLE)
        return range(likely[0], likely[-1] + 1)
