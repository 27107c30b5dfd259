"""Turns the ids of a fleet's devices into 64 bits each, which is half a block of AES."""

import hashlib
from collections.abc import Iterable, Sequence
from contextlib import suppress
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hushgram_common.errors import InputError

Words = NDArray[np.uint64]

MAX_ID_LENGTH = 1_000

_TEXTS_TOGETHER = 4_096
_FAR_LONGER = 3  # Times the mean length.
_BAD_IDS = "devices must be a flat list or array of ids, each an int or a string"


def device_numbers(devices: Any, secret: bytes) -> Words:
    """An int that fits stands for itself, and any other id is hashed under the secret."""
    if hasattr(devices, "__array__"):
        array = np.asarray(devices)
        if array.ndim != 1:
            raise InputError(_BAD_IDS)
        if array.dtype.kind in "iu":
            return array.astype(np.int64, copy=False).view(np.uint64)
        if array.dtype.kind == "U" and array.itemsize <= 4 * MAX_ID_LENGTH:
            return _hashed(array, array.itemsize // 4, secret)
        devices = array.tolist()
    if isinstance(devices, str | bytes) or not isinstance(devices, Iterable):
        raise InputError(_BAD_IDS)
    return _from_list(list(devices), secret)


def _from_list(ids: list[Any], secret: bytes) -> Words:
    # Not through `np.asarray`, which would turn the ints of a mixed list into strings.
    types = set(map(type, ids))
    if not all(issubclass(each, str | Integral) for each in types):
        raise InputError(_BAD_IDS)
    if types == {int}:
        with suppress(OverflowError):
            return np.array(ids, np.int64).view(np.uint64)
    texts = ids if types == {str} else [_as_text(each) for each in ids]
    numbers = _hashed_by_length(texts, secret)
    if types != {str}:
        for place, each in enumerate(ids):
            if not isinstance(each, str) and -(2**63) <= int(each) < 2**64:
                numbers[place] = int(each) % 2**64
    return numbers


def _as_text(device: Any) -> str:
    return device if isinstance(device, str) else f"\0{int(device):x}"


def _hashed_by_length(texts: list[str], secret: bytes) -> Words:
    """`_hashed` pads every id to the longest, so the few that are far longer go apart."""
    lengths = np.fromiter(map(len, texts), np.int64, len(texts))
    is_long = lengths * len(texts) > _FAR_LONGER * lengths.sum()
    if not is_long.any():
        return _hashed(texts, int(lengths.max(initial=0)), secret)
    numbers, objects = np.empty(len(texts), np.uint64), np.array(texts, object)
    for some in is_long, ~is_long:
        numbers[some] = _hashed(objects[some], int(lengths[some].max()), secret)
    return numbers


def _hashed(texts: Sequence[str] | NDArray[Any], longest: int, secret: bytes) -> Words:
    """Add up the characters, each times a secret weight for its place: a universal hash.

    Two ids collide with a chance of at most 2**-44. The sums stay secret, so none can force it.
    """
    if longest > MAX_ID_LENGTH:
        raise InputError(f"an id has more than {MAX_ID_LENGTH:,} characters; pass its hash instead")
    width = max(longest, 1)
    weights = np.frombuffer(hashlib.shake_128(secret + b"ids").digest(8 * (width + 1)), "<u8")
    numbers = np.empty(len(texts), np.uint64)
    for start in range(0, len(texts), _TEXTS_TOGETHER):
        some = slice(start, start + _TEXTS_TOGETHER)
        characters = np.ascontiguousarray(texts[some], f"<U{width}").view("<u4")
        numbers[some] = characters.reshape(-1, width) @ weights[1:] + weights[0]
    return numbers
