"""Lifelong maps for many devices. They have the law of `decoys.lifelong_bin`, by AES for speed.

The whole fleet has one secret, and a device's id goes into each block that is encrypted under it.
"""

import functools
import math
import os
from abc import ABC, abstractmethod
from typing import Any

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from numpy.typing import NDArray

from hushgram_common import decoys
from hushgram_common.arrays import Floats, Ints
from hushgram_common.basic import keep_or_lie
from hushgram_common.bins import Bins
from hushgram_common.bulk.base import Some
from hushgram_common.bulk.ids import Words
from hushgram_common.draws import PRECISION
from hushgram_common.metrics import Metric
from hushgram_common.randomness import random_bytes, to_fractions, uniform_below, uniform_fractions

_WORD = np.dtype("<u8")  # Two make a block. The order is fixed, so a secret works on any machine.
_CACHED_BLOCKS = 2**15  # This many stay in the processor's cache, with their encryptions.
_PROCESS_SECRET = os.urandom(decoys.SECRET_BYTES)


def fleet_secret(given: bytes | None) -> bytes:
    """Return the given secret, or else the one that lasts as long as this process."""
    secret = _PROCESS_SECRET if given is None else given
    decoys.check_secret(secret)
    return secret


class Fleet(ABC):
    """`decoys.Lifelong` for many devices at once."""

    _metric: Metric

    @functools.cached_property
    def rows(self) -> Ints:
        """Return each device's `Lifelong.row`."""
        code = self._metric.kind.code
        return (self._row_draws() * (code.rows if code else 1)).astype(np.int64)

    @abstractmethod
    def _row_draws(self) -> Floats: ...

    @abstractmethod
    def dithers(self) -> Floats: ...

    @abstractmethod
    def ranks(self, bins: Ints, some: Some) -> Floats:
        """Return `Lifelong.rank` of one bin for each of `some` of the devices."""

    @abstractmethod
    def mapped(self, bins: Ints, some: Some) -> NDArray[Any]:
        """Return what `some` of the devices report in place of their `bins`."""


def fleet_of(metric: Metric, count: int, ids: Words | None, secret: bytes) -> Fleet:
    if ids is None or not (metric.decoys or metric.kind.code):
        return _NewDevices(metric, count)
    # Another grid gets another map, so nothing need carry over to it.
    bins_can_change = metric.kind.keys != metric.kind.fixed_keys and not metric.kind.grid
    return (_MapsByName if bins_can_change else _MapsByPlace)(metric, ids, secret)


class _NewDevices(Fleet):
    """Devices that report once, so that their maps can be drawn and forgotten."""

    def __init__(self, metric: Metric, count: int) -> None:
        self._metric, self._count = metric, count

    def _row_draws(self) -> Floats:
        return uniform_fractions(self._count)

    def dithers(self) -> Floats:
        return uniform_fractions(self._count)

    def ranks(self, bins: Ints, some: Some) -> Floats:
        return uniform_fractions(len(bins))

    def mapped(self, bins: Ints, some: Some) -> NDArray[Any]:
        if not self._metric.decoys:
            return bins
        drawn = uniform_below(len(self._metric.kind.bins), len(bins), random_bytes)
        narrow = drawn.astype(np.uint16), bins.astype(np.uint16)
        return np.asarray(keep_or_lie(*narrow, self._metric.decoys))


class _LastingDevices(Fleet):
    """A device's key for a bin is the encryption of its id and that bin."""

    def __init__(self, metric: Metric, ids: Words, secret: bytes) -> None:
        self._metric, self._ids, self._secret = metric, ids, secret
        self._key_cipher = self._cipher(decoys.map_context(metric) + b"keys")
        # A key whose first word is below this gives a decoy.
        self._threshold = math.ceil(metric.decoys * 2**PRECISION) << (64 - PRECISION)

    def dithers(self) -> Floats:
        return self._draws(decoys.dither_context(self._metric))

    def _row_draws(self) -> Floats:
        return self._draws(decoys.row_context(self._metric))

    def _draws(self, purpose: bytes) -> Floats:
        return to_fractions(self._cipher(purpose).encrypt_pairs(self._ids, 0)[:, 0])

    def ranks(self, bins: Ints, some: Some) -> Floats:
        cipher = self._cipher(decoys.rank_context(self._metric))
        names = _name_words(self._metric.kind.bins).take(bins)
        return to_fractions(cipher.encrypt_pairs(self._ids[some], names)[:, 0])

    def _cipher(self, purpose: bytes) -> "_Aes":
        return _Aes(decoys.keyed(self._secret, b"fleet" + purpose))


class _MapsByPlace(_LastingDevices):
    """For kinds whose bins never change. One random word decides on a decoy, and picks it."""

    def mapped(self, bins: Ints, some: Some) -> NDArray[Any]:
        size = len(self._metric.kind.bins)
        words = self._key_cipher.encrypt_pairs(self._ids[some], bins.view(np.uint64))[:, 0]
        words_each = -(-self._threshold // size)
        replaced = np.flatnonzero(words < words_each * size)
        mapped = bins.astype(np.uint16)
        mapped[replaced] = words[replaced] // words_each
        return mapped


class _MapsByName(_LastingDevices):
    """The decoy is the name of highest rank, as on a device."""

    def __init__(self, metric: Metric, ids: Words, secret: bytes) -> None:
        super().__init__(metric, ids, secret)
        self._rank_cipher = self._cipher(decoys.map_context(metric) + b"ranks")
        self._names = _name_words(metric.kind.bins)
        self._together = max(min(_CACHED_BLOCKS // len(self._names), len(ids)), 1)
        # Each name fills both halves of a block, for each of the devices that are ranked together.
        self._name_blocks = np.tile(self._names.repeat(2), self._together)

    def mapped(self, bins: Ints, some: Some) -> NDArray[Any]:
        keys = self._key_cipher.encrypt_pairs(self._ids[some], self._names.take(bins))
        replaced = np.flatnonzero(keys[:, 0] < self._threshold)
        mapped = bins.astype(np.uint16)
        for start in range(0, len(replaced), self._together):
            rows = replaced[start : start + self._together]
            mapped[rows] = self._highest_ranked(keys.take(rows, axis=0))
        return mapped

    def _highest_ranked(self, keys: Words) -> NDArray[np.intp]:
        """A name's rank is the higher half of the encryption of a device's key XOR the name."""
        blocks = keys.view("V16").repeat(len(self._names)).view(_WORD)
        blocks ^= self._name_blocks[: len(blocks)]
        halves = self._rank_cipher.encrypt(blocks).reshape(len(keys), -1)
        return np.asarray(halves.argmax(axis=1) // 2)


class _Aes:
    """AES on single blocks, as a keyed function from two words to two words.

    Each result is overwritten by the next. Fresh memory would cost several times what AES does.
    """

    def __init__(self, key: bytes) -> None:
        self._cipher = Cipher(algorithms.AES(key[:16]), modes.ECB()).encryptor()
        self._in, self._out = np.empty((0, 2), _WORD), np.empty(0, _WORD)

    def encrypt(self, words: Words) -> Words:
        if len(self._out) < words.size + 2:  # The library asks for a block to spare.
            self._out = np.empty(words.size + 2, _WORD)
        self._cipher.update_into(words.ravel().view(np.uint8).data, self._out.view(np.uint8).data)
        return self._out[: words.size].reshape(words.shape)

    def encrypt_pairs(self, first: Words, second: Words | int) -> Words:
        if len(self._in) < len(first):
            self._in = np.empty((len(first), 2), _WORD)
        blocks = self._in[: len(first)]
        blocks[:, 0], blocks[:, 1] = first, second
        return self.encrypt(blocks)


@functools.lru_cache(maxsize=64)
def _name_words(bins: Bins) -> Words:
    return np.frombuffer(b"".join(digest[:8] for digest in decoys.name_digests(bins)), _WORD)
