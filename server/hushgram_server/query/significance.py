"""How far each change in a comparison stands out from its noise."""

import numpy as np

from hushgram_common.arrays import Floats
from hushgram_common.comparisons import Comparison
from hushgram_server.track.estimate import Z95

_LEAST_MARGIN = 1e-300  # So that an interval of no width is not divided by.


def standard_errors(comparison: Comparison) -> Floats:
    """An interval may be lopsided, so each error comes from its side that faces zero."""
    change, low, high = np.nan_to_num([comparison.change, comparison.low, comparison.high])
    margins = np.where(change > 0, change - low, high - change)
    return np.asarray(np.maximum(margins, _LEAST_MARGIN) / Z95)


def z_scores(comparison: Comparison) -> Floats:
    """Return the size of each change in standard errors, or 0 where the change is unknown."""
    return np.asarray(np.abs(np.nan_to_num(comparison.change)) / standard_errors(comparison))
