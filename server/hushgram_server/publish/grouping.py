"""Steps 3 to 5: sort the bins by roulette wheel, group them greedily, and give each its mean.

They read only what is already noised, so they cost no budget, and floats are safe here.
"""

import math
from bisect import bisect
from itertools import accumulate

import numpy as np

from hushgram_common.arrays import Floats, Ints
from hushgram_server.publish.guide import Guide
from hushgram_server.publish.laplace import Source

# Noise averages out over epochs and a group's bias does not. So a bin's bias is weighed against
# only this part of the guide's variance, which is about the noise left in a mean of 30 epochs.
_TOLERANCE = 0.3
_WHEEL_SIDE = 2  # Bins on each side of the last pick. The rest have next to no fitness.
_WHEEL_SHARPNESS = 16  # How many times fitness falls by e, over the distance that a group allows.


def smooth(shares: Floats, guide: Guide, source: Source) -> Floats:
    """Return the measured `shares`, with each group of like bins at its mean."""
    likely, doubt = guide.beliefs()
    slack = _TOLERANCE * guide.variance - doubt
    # A bin whose doubt alone outweighs the noise can join no group, so it needs no place in line.
    bins = np.flatnonzero(slack > 0)
    if bins.size < 2:
        return shares
    width = math.sqrt(slack[bins].mean()) / _WHEEL_SHARPNESS
    bins = bins[roulette_sort(likely[bins], width, source)]
    smoothed = shares.copy()
    smoothed[bins] = group_means(shares[bins], group_greedily(likely[bins], slack[bins]))
    return smoothed


def roulette_sort(shares: Floats, width: float, source: Source) -> Ints:
    """Step 3. Order the bins from the smallest. Fitness is exp(-distance / width)."""
    values = shares.tolist()
    spins = np.frombuffer(source(4 * shares.size), "<u4") / 2**32
    # The picks come from the end of this list, where taking one out moves few others.
    remaining = np.argsort(-shares, kind="stable").tolist()
    picks = [remaining.pop()]
    place = len(remaining)
    for spin in spins[1:].tolist():
        first = max(place - _WHEEL_SIDE, 0)
        last = values[picks[-1]]
        distances = [abs(values[b] - last) for b in remaining[first : place + _WHEEL_SIDE]]
        nearest = min(distances)
        cumulative = list(accumulate([math.exp((nearest - d) / width) for d in distances]))
        place = first + bisect(cumulative, spin * cumulative[-1])
        picks.append(remaining.pop(place))
    return np.array(picks)


def group_greedily(shares: Floats, noise: Floats) -> Ints:
    """Step 4. Number the groups of bins in order. `noise` is the variance that a bin would shed.

    A group's error is its squared deviations, plus one bin's noise, since its mean spreads that
    over all of them. So a bin joins while it adds less to the deviations than its own noise.
    """
    groups, group, size, mean = [], 0, 0, 0.0
    for share, shed in zip(shares.tolist(), noise.tolist(), strict=True):
        if (share - mean) ** 2 * size / (size + 1) > shed:
            group, size = group + 1, 0
        size += 1
        mean += (share - mean) / size
        groups.append(group)
    return np.array(groups)


def group_means(shares: Floats, groups: Ints) -> Floats:
    """Step 5. Give each bin the mean of its group's noisy shares."""
    means: Floats = np.bincount(groups, shares) / np.bincount(groups)
    return means[groups]
