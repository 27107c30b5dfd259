"""Each oracle's whole law, written out from its rounded probabilities and from docs/wire.md."""

import itertools
import math

import numpy as np

from hushgram_common.oracles import ORACLES

NAMES = tuple(ORACLES)


def report_law(oracle, own):
    """Map every possible report, as the set of bins that it supports, to its exact probability."""
    p, q, k, bins = oracle.exact_p, oracle.exact_q, oracle.k, range(oracle.size)
    if k:
        inside, outside = math.comb(oracle.size - 1, k - 1), math.comb(oracle.size - 1, k)
        subsets = map(frozenset, itertools.combinations(bins, k))
        return {each: p / inside if own in each else (1 - p) / outside for each in subsets}
    rates = [p if each == own else q for each in bins]
    return {
        frozenset(itertools.compress(bins, bits)): math.prod(
            rate if bit else 1 - rate for rate, bit in zip(rates, bits, strict=True)
        )
        for bits in itertools.product((0, 1), repeat=oracle.size)
    }


def packed(oracle, supported):
    number = min(supported) if oracle.name == "grr" else sum(1 << each for each in supported)
    return number.to_bytes(oracle.report_bytes, "little")


def unpacked(oracle, payload):
    """Return one row for each report, with a 1 for each bin that it supports."""
    if oracle.name == "grr":
        numbers = np.frombuffer(payload, f"<u{oracle.report_bytes}")
        return (numbers[:, None] == np.arange(oracle.size)).view(np.uint8)
    rows = np.frombuffer(payload, np.uint8).reshape(-1, oracle.report_bytes)
    return np.unpackbits(rows, axis=1, count=oracle.size, bitorder="little")
