"""Rendezvous hashing for many keys: each key picks the name to which it gives the highest rank.

A name's rank is the first word of the encryption of the key and that name, whatever other names
there are. So each key costs a block of AES for each name.
"""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hushgram_common.bulk.aes import CACHED_BLOCKS, WORD, Aes, Words

# NumPy is fast only along long rows. Below this, a row holds many keys; otherwise, all the names.
_MANY_NAMES = 48


def highest_ranked(cipher: Aes, keys: Words, names: Words) -> NDArray[Any]:
    """Return the place of each key's name."""
    if not len(keys):
        return np.empty(0, np.intp)
    rounds = min(math.ceil(len(keys) * len(names) / CACHED_BLOCKS), len(keys))
    batches = np.resize(keys, (rounds, math.ceil(len(keys) / rounds)))  # Repeats fill the last.
    rank = _among_few if len(names) < _MANY_NAMES else _among_many
    return np.concatenate([*rank(cipher, batches, names)])[: len(keys)]


def _among_many(cipher: Aes, batches: Words, names: Words) -> Iterator[NDArray[Any]]:
    blocks = np.empty((batches.shape[1], len(names), 2), WORD)
    blocks[:, :, 1] = names
    for keys in batches:
        blocks[:, :, 0] = keys[:, None]
        yield cipher.encrypt(blocks)[:, :, 0].argmax(axis=1)


def _among_few(cipher: Aes, batches: Words, names: Words) -> Iterator[NDArray[Any]]:
    blocks = np.empty((len(names), batches.shape[1], 2), WORD)
    blocks[:, :, 1] = names[:, None]
    places = np.arange(len(names), dtype=np.uint8)[:, None]
    for keys in batches:
        blocks[:, :, 0] = keys
        ranks = cipher.encrypt(blocks)
        # `argmax` down a column is slow. With its place in its lowest byte, a rank names itself.
        ranks.view(np.uint8)[:, :, 0] = places
        yield ranks.max(axis=0)[:, 0].astype(np.uint8)
