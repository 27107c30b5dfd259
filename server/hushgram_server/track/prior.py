"""Where noise dwarfs the shares, the other bins tell what a share is likely to be."""

import numpy as np

from hushgram_common.arrays import Floats
from hushgram_server.track.filters import Moments

# Log-normal laws for a share over the mean share, from nearly even bins to a long tail.
_SPREADS = np.linspace(0.65, 2.65, 6)[:, None, None]
_STEPS = (np.arange(16)[:, None] + 0.5) / 16
_REACH = 4  # In standard deviations.
# The filters' variance allows for changes that a small bin rarely has. Taken whole, it shrinks
# too much: half of it had the least error.
_TEMPER = 0.5


def shrink(signed: Floats, variance: Floats) -> Moments:
    """Return the posterior of each share, under the laws that best explain all the bins."""
    deviation = np.sqrt(_TEMPER * variance)
    centre = np.clip(signed, 0, 1)
    low = np.maximum(centre - _REACH * deviation, 0)
    # Integrate on a grid for each bin. Near zero the laws are steep, so there the grid is finer.
    steps, widths = np.where(low > 0, _STEPS, _STEPS**2), np.where(low > 0, 1, _STEPS)
    shares = low + steps * (centre + _REACH * deviation - low)
    logs = np.log(shares * signed.size + 1e-5)
    log_mass = -(((shares - signed) / deviation) ** 2) / 2 - logs
    log_mass = log_mass - log_mass.max(0) - (logs / _SPREADS + _SPREADS / 2) ** 2 / 2
    mass = np.exp(np.maximum(log_mass, -300)) * widths

    totals = mass.sum(1)
    evidence = np.log(totals / _SPREADS[:, 0]).sum(1, keepdims=True)
    laws = np.exp(evidence - evidence.max())
    posterior = np.einsum("lb,lsb->sb", laws / laws.sum() / totals, mass)
    mean = np.sum(posterior * shares, axis=0)
    return Moments(mean, np.sum(posterior * (shares - mean) ** 2, axis=0))
