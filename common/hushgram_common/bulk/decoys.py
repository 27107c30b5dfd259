"""Lifelong maps for many devices. They have the law of `decoys.lifelong_bin`, by AES for speed.

The whole fleet has one secret, and a device's id goes into each block that is encrypted under it.
"""

import functools
import hashlib
import math
import os
from collections.abc import Iterable
from numbers import Integral
from typing import Any

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from numpy.typing import NDArray

from hushgram_common import decoys
from hushgram_common.arrays import Floats, Ints
from hushgram_common.basic import keep_or_lie
from hushgram_common.bins import Bins
from hushgram_common.bulk.base import Some
from hushgram_common.errors import InputError
from hushgram_common.metrics import Metric
from hushgram_common.randomness import random_bytes, to_fractions, uniform_below, uniform_fractions
from hushgram_common.rounding import PRECISION

Words = NDArray[np.uint64]

_WORD = np.dtype("<u8")  # Two make a block. The order is fixed, so a secret works on any machine.
_CACHED_BLOCKS = 2**14  # This many stay in the processor's cache, with their encryptions.
_INTEGER = int | Integral
_PROCESS_SECRET = os.urandom(decoys.SECRET_BYTES)
_BAD_IDS = "devices must be a flat list or array of ids, each an int or a string"


class NewDevices:
    """Devices that report once, so that their maps can be drawn and forgotten."""

    def __init__(self, metric: Metric, count: int) -> None:
        self._metric, self._count = metric, count

    def dithers(self) -> Floats:
        return uniform_fractions(self._count)

    def mapped(self, bins: Ints, some: Some) -> Ints:
        drawn = uniform_below(len(self._metric.kind.bins), len(bins), random_bytes)
        mapped: Ints = keep_or_lie(drawn, bins, self._metric.decoys)
        return mapped


class KnownDevices:
    """Devices that keep their maps and dithers, by their ids."""

    def __init__(self, metric: Metric, ids: Words, secret: bytes | None) -> None:
        secret = _PROCESS_SECRET if secret is None else secret
        decoys.check_secret(secret)
        context = decoys.map_context(metric)
        self._key_cipher = _Aes(decoys.keyed(secret, context + b"fleet keys"))
        self._rank_cipher = _Aes(decoys.keyed(secret, context + b"fleet ranks"))
        self._dither_key = decoys.keyed(secret, decoys.dither_context(metric) + b"fleet")
        self._ids, self._names = ids, _name_words(metric.kind.bins)
        self._threshold = math.ceil(metric.decoys * 2**PRECISION) << (64 - PRECISION)
        # Each name fills both halves of a block, for each of the devices that are ranked together.
        self._together = max(min(_CACHED_BLOCKS // len(self._names), len(ids)), 1)
        self._name_blocks = np.tile(self._names.repeat(2), self._together)

    def dithers(self) -> Floats:
        return to_fractions(_Aes(self._dither_key).encrypt_pairs(self._ids, 0)[:, 0])

    def mapped(self, bins: Ints, some: Some) -> Ints:
        """Return what `some` of the devices report in place of their `bins`."""
        keys = self._key_cipher.encrypt_pairs(self._ids[some], self._names.take(bins))
        replaced = np.flatnonzero(keys[:, 0] < self._threshold)
        mapped = bins.copy()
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


def device_numbers(devices: Any) -> Words:
    """Return 64 bits for each id. An int that fits stands for itself, and any other is hashed."""
    if hasattr(devices, "__array__"):
        devices = np.asarray(devices)
        if devices.ndim != 1:
            raise InputError(_BAD_IDS)
        if devices.dtype.kind in "iu":
            return devices.astype(np.int64, copy=False).view(np.uint64)  # type: ignore[no-any-return]
        devices = devices.tolist()
    if isinstance(devices, str | bytes) or not isinstance(devices, Iterable):
        raise InputError(_BAD_IDS)
    # Not through `np.asarray`, which would turn the ints of a mixed list into strings.
    return np.fromiter(map(_device_number, devices), np.uint64)


def _device_number(device: object) -> int:
    if isinstance(device, str):
        spelled = b"s" + device.encode(errors="surrogatepass")
    elif not isinstance(device, _INTEGER):
        raise InputError(_BAD_IDS)
    elif -(2**63) <= (number := int(device)) < 2**64:
        return number % 2**64
    else:
        spelled = b"i%x" % number
    return int.from_bytes(hashlib.blake2s(spelled, digest_size=8).digest())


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
