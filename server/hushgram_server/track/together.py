"""Bins that surprise together. A surprise that many bins share is more likely real than noise."""

import numpy as np

from hushgram_common.arrays import Floats
from hushgram_server.track.filters import Surprise

_MEMORY = 0.996
_DOUBT = 240  # Start as if this many epochs had shown no common movement.
_CLIP = 6.0  # In standard deviations, so that one jump is soon forgotten.


class Together:
    """Follows the one direction in which the surprises vary most, by Oja's rule."""

    def __init__(self, size: int) -> None:
        self.each = np.zeros(size)  # The direction, not yet of unit length.
        self.shared = np.zeros(2)  # Fading sums: of the excess variance along it, and of epochs.

    def learn(self, surprise: Surprise, noise: Floats, season: Floats) -> Floats:
        """Return the part of each surprise that the filters took for noise, but is likely real."""
        deviation = np.sqrt(surprise.variance)
        scores = np.clip(surprise.size / deviation, -_CLIP, _CLIP)
        direction = self.each if self.each.any() else scores
        direction = direction / (np.linalg.norm(direction) + 1e-100)
        along = float(direction @ scores)

        excess = max(self.shared[0] / (self.shared[1] + _DOUBT), 0)
        # Common movements have heavy tails, such as holidays: a large one is trusted more.
        excess += 0.3 * excess / (1 + excess) * max(along**2 - 4, 0)

        usual = scores @ scores / (scores.size - 1)  # They sum to zero.
        self.shared[:] = _MEMORY * self.shared + np.array([along**2 - usual, 1])
        seasonal = season / deviation  # It points the way too: a holiday looks like a Sunday.
        self.each[:] = _MEMORY * self.each + along * scores + (direction @ seasonal) * seasonal
        return np.asarray(noise / deviation * direction * (along * excess / (1 + excess)))
