"""How much of a table some strings explain, by weighted least squares, and what they leave."""

from collections.abc import Sequence

import numpy as np

from hushgram_common.arrays import Floats
from hushgram_common.text.bulk import cells_of
from hushgram_common.text.code import CELLS, Code

_LEAST_VARIANCE = 1e-24  # Keeps divisions finite where a table has no noise at all.
_RIDGE = 1e-9  # Two strings may share all their cells.


class Fit:
    """A string adds about a `rows`-th of its total to its cell in each row.

    The oracle's noise, the decoys and all other strings fall on a row's cells alike. So the cells
    that none of these strings has give the level to take off, and the variance, whatever its cause.
    """

    totals: Floats
    variances: Floats  # What the rest of the table adds to each total. A string's own is not in it.
    scores: Floats  # What is left in each cell, in standard deviations.

    def __init__(self, code: Code, table: Floats, texts: Sequence[bytes]) -> None:
        self._cells = cells_of(code, texts)
        self._rows = np.arange(code.rows)[:, None]
        free = np.ones(table.shape, np.bool_)
        free[self._rows, self._cells] = False
        left = table - table.mean(axis=1, where=free, keepdims=True)
        noise = max(float(np.mean(left[free] ** 2)), _LEAST_VARIANCE)
        seen = left[self._rows, self._cells]

        # A frequent string's devices fall unevenly on the rows, which makes its cells noisier.
        heights, _ = self._solve(seen, np.ones(seen.shape))
        excess = np.sum((seen - self._stacked(heights)) ** 2 - noise)
        positive = np.maximum(heights, 0)
        stacked = self._stacked(positive)
        unevenness = max(excess, 0) / stacked.sum() if positive.any() else 0.0
        variance = noise + unevenness * stacked
        heights, overlap = self._solve(seen, noise / variance)

        of_others = noise + unevenness * np.maximum(stacked - positive, 0)
        self.totals = code.rows * heights
        self.variances = code.rows**2 * overlap / np.sum(1 / of_others, axis=0)
        self.scores = left / np.sqrt(noise)
        self.scores[self._rows, self._cells] = (seen - self._stacked(heights)) / np.sqrt(variance)

    def _solve(self, seen: Floats, weights: Floats) -> tuple[Floats, Floats]:
        """Return each string's height in a row, and how far shared cells inflate its variance."""
        gram = np.zeros((weights.shape[1],) * 2)
        for cells, weight in zip(self._cells, weights, strict=True):
            sharing = np.flatnonzero(np.bincount(cells)[cells] > 1)  # Most have a cell alone.
            one, other = sharing[np.argwhere(cells[sharing, None] == cells[sharing]).T]
            gram[one, other] += weight[one]
        np.fill_diagonal(gram, (1 + _RIDGE) * weights.sum(axis=0))
        inverse = np.linalg.inv(gram)
        return inverse @ np.sum(weights * seen, axis=0), inverse.diagonal() * gram.diagonal()

    def _stacked(self, heights: Floats) -> Floats:
        """Return, for each string's cell, the heights of all the strings in it."""
        return np.array([np.bincount(cells, heights, CELLS)[cells] for cells in self._cells])
