"""Cryptographic randomness, and the exact samplers that everything else is built from.

No generator state outlives a call, so a forked process repeats nothing, and nothing takes a seed.
A probability is a multiple of 2**-53, which a float holds exactly.
"""

import os
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hushgram_common.arrays import Ints

PRECISION = 53


def random_bytes(count: int) -> bytes:
    if count < 4096:
        return os.urandom(count)
    from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

    cipher = Cipher(algorithms.AES(os.urandom(16)), modes.CTR(bytes(16)))
    return cipher.encryptor().update(bytes(count))


def coin(probability: float) -> bool:
    return int.from_bytes(os.urandom(8)) >> (64 - PRECISION) < probability * 2**PRECISION


def coins(probability: Any, count: int) -> NDArray[np.bool_]:
    draws = np.frombuffer(random_bytes(8 * count), np.uint64) >> np.uint64(64 - PRECISION)
    return np.asarray(draws < probability * 2.0**PRECISION)


def uniform_below(bound: int, count: int) -> Ints:
    """Return `count` integers, each exactly uniform from 0 to `bound - 1`, for bounds to 2**63."""
    mask = np.uint64((1 << (bound - 1).bit_length()) - 1)
    draws = np.frombuffer(random_bytes(8 * count), np.uint64) & mask
    rejected = np.flatnonzero(draws >= bound)
    if rejected.size:
        draws[rejected] = uniform_below(bound, rejected.size)
    return draws.astype(np.int64)


def biased_bytes(probability: float, count: int) -> NDArray[np.uint8]:
    """Return bytes in which each bit is set independently with the given probability."""
    result = np.zeros(count, np.uint8)
    undecided = np.full(count, 255, np.uint8)
    while probability and undecided.any():
        digit, probability = divmod(2 * probability, 1)
        decided = undecided & np.frombuffer(random_bytes(count), np.uint8)
        undecided ^= decided
        if digit:
            result |= decided
    return result
