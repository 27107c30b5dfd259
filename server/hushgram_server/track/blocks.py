"""Work that needs many numbers for each bin is done on a block of bins at a time."""

from collections.abc import Callable

import numpy as np

from hushgram_common.arrays import Floats

_BLOCK = 200  # Its temporary arrays stay in the processor's cache, however many bins there are.


def by_blocks(function: Callable[..., tuple[Floats, ...]], *arrays: Floats) -> Floats:
    """Call `function` on views of `arrays`, and join its results. The last axis is the bins."""
    blocks = (slice(start, start + _BLOCK) for start in range(0, arrays[0].shape[-1], _BLOCK))
    results = [function(*(array[..., block] for array in arrays)) for block in blocks]
    return np.concatenate(results, axis=-1)
