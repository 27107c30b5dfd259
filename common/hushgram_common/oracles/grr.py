"""Generalized randomized response: the own bin with probability p, else any other, all alike."""

import secrets
from fractions import Fraction
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hushgram_common.arrays import Ints
from hushgram_common.basic import epsilon2probability, keep_or_lie, random_response
from hushgram_common.oracles.base import Oracle, Rows, largest
from hushgram_common.randomness import uniform_below


class Grr(Oracle):
    """A report is a bin's number, little-endian. The worst ratio of its chances is p / q."""

    name = "grr"

    def __init__(self, size: int, epsilon: float) -> None:
        p = Fraction(epsilon2probability(epsilon, size))
        q = (1 - p) / (size - 1)
        super().__init__(size, epsilon, p, q, k=1, report_bytes=1 if size <= 256 else 2)
        self._word = np.dtype(f"<u{self.report_bytes}")

    def _perturb_one(self, own: int) -> bytes:
        if self.size == 2:
            return bytes([random_response(own, self.epsilon)])
        answer: int = self._respond(own, secrets.randbelow(self.size - 1))
        return answer.to_bytes(self.report_bytes, "little")

    def _perturb_many(self, bins: NDArray[np.uint16]) -> NDArray[Any]:
        if self.size == 2:
            return np.asarray(random_response(bins, self.epsilon), self._word)
        others = uniform_below(self.size - 1, len(bins)).astype(np.uint16)
        return np.asarray(self._respond(bins, others), self._word)

    def _respond(self, own: Any, other: Any) -> Any:
        # `other` counts the bins without the own one, so a lie never equals the truth.
        return keep_or_lie(own, other + (other >= own), self.p)

    def _check(self, rows: Rows) -> None:
        if largest(rows.view(self._word)) >= self.size:
            raise self._beyond_last_bin()

    def _tally(self, rows: Rows) -> Ints:
        counts = np.zeros(self.size, np.int64)
        for chunk in self._chunks(rows):
            self._check(chunk)
            counts += np.bincount(chunk.view(self._word).ravel(), minlength=self.size)
        return counts
