"""What each filter assumes: one kind of change, at one speed, and a scatter that lasts one epoch.

In an epoch a bin's level gains `push` times its motion, the motion shrinks by `fade`, and both get
a random kick. Variances are for a bin whose scale is 1. Each array is a column, a row to a filter.
"""

import functools
from typing import NamedTuple

import numpy as np

from hushgram_common.arrays import Floats


class _Kind(NamedTuple):
    kicks: Floats  # The variance of the kick, at each speed.
    on_level: int  # Whether the kick moves the level,
    on_motion: int  # and whether it moves the motion.
    push: float
    fade: float
    log_prior: float


_KINDS = [
    _Kind(np.geomspace(7e-7, 2.5e-1, 7), 1, 0, 0.0, 0.0, 0.0),  # A random walk.
    _Kind(np.geomspace(5e-9, 3e-5, 4), 0, 1, 1.0, 0.995, 0.5),  # A trend that bends.
    _Kind(np.geomspace(2e-4, 1e-2, 3), 1, 1, -0.15, 0.85, 0.0),  # A swing that soon returns.
    _Kind(np.geomspace(4e-5, 1e-3, 2), 1, 1, -0.025, 0.975, -0.6),  # One that returns slowly.
]
_SCATTERS = [0.0, 3e-4, 2e-3, 1.5e-2]


def _rows() -> list[tuple[float, ...]]:
    rows: list[tuple[float, ...]] = [(0, 0, 1e-9, 0, 0, 0, 0)]  # A stream that stands still.
    for rank, variance in enumerate(_SCATTERS):
        for kicks, level, motion, push, fade, log_prior in _KINDS:
            # Slow changes and small scatters are the more common.
            for kick, speed in zip(kicks, np.linspace(-1, 1, kicks.size), strict=True):
                noise = kick * level, kick * level * motion, kick * motion
                rows.append((push, fade, *noise, variance, log_prior - 0.8 * speed - 0.7 * rank))
    return rows


*_ONE_EPOCH, _SCATTER, LOG_PRIOR = np.array(_rows()).T[:, :, None]
_GRAINY = 1.0 * (_SCATTERS[1] < _SCATTER)


def scatter(scale: Floats, grain: Floats) -> Floats:
    """Return the variance that passes with the epoch.

    The wider filters add `grain`, which a share has if other devices run in each epoch.
    """
    return np.asarray(_SCATTER * scale + _GRAINY * grain)


@functools.lru_cache(maxsize=256)
def transition(epochs: int) -> tuple[Floats, ...]:
    """Return what that many epochs do: push, fade, and the noise on level, both and motion."""
    if epochs == 1:
        return tuple(_ONE_EPOCH)
    push, fade, level, both, motion = transition(epochs // 2)
    then_push, then_fade, *then_noise = transition(epochs - epochs // 2)
    return (
        push + then_push * fade,
        fade * then_fade,
        level + then_push * (2 * both + then_push * motion) + then_noise[0],
        then_fade * (both + then_push * motion) + then_noise[1],
        then_fade**2 * motion + then_noise[2],
    )
