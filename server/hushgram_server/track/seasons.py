"""Finds seasons: a regression of the filters' surprises on sine waves, shrunk by the evidence.

Arrays have a row for each wave's cosine, then one for each sine, and a column for each bin.
"""

import numpy as np

from hushgram_common.arrays import Floats
from hushgram_server.track.filters import Surprise

# Periods in epochs, with how many harmonics of each: a week of days, a year of months, a day of
# hours and a year of weeks.
_USUAL = {7.0: 3, 12.0: 6, 24.0: 7, 365.25 / 7: 3}
_DAY, _WEEK = 86_400, 604_800
_MEMORY = 0.998
_CLIP = 3.5  # In standard deviations. A jump or a holiday says little about a season.
_TURNS = 2  # A wave is not believed until it has been watched for this many turns.
_KINSHIP = 2.8  # What evidence for the other harmonics of its period counts for.
_MOST_ALIKE = 0.9  # The largest part of the seasons that one pattern across the bins may explain.
_MOST_POWER = 0.03  # Of a wave, relative to its bin's scale.
_TINY = 1e-30


class Seasons:
    """Keeps the fading sums of a least-squares fit: `gram` for all bins, `moments` for each."""

    def __init__(self, size: int, epoch_seconds: int | None) -> None:
        periods, harmonics = _waves(epoch_seconds)
        self._cycles = harmonics / periods  # In one epoch.
        self._doubt = 2 + 7 * np.log(harmonics)  # The log of the odds against each wave.
        kin = periods[:, None] == periods
        self._kinship = np.where(np.eye(periods.size), 1, _KINSHIP * kin / np.sqrt(kin.sum(0)))
        rows = 2 * periods.size
        self.each = np.zeros((2 * rows + 2, size))
        self.shared = np.zeros((rows + 1, rows))
        self._amplitudes, self._moments = self.each[:rows], self.each[rows:-2]
        self._noise, self._pattern = self.each[-2:]
        self._noise[:] = 1  # Of each bin, relative to the mean.
        self._gram, self._absorbed = self.shared[:-1], self.shared[-1]

    def at(self, age: int) -> Floats:
        """Return each bin's season, `age` epochs after the first measurement."""
        return self._phases(age) @ self._amplitudes

    def drift(self) -> Floats:
        """Return the mean square of a season's change from one epoch to any other."""
        return np.asarray(np.sum(self._amplitudes**2, axis=0))

    def learn(self, age: int, count: int, surprise: Surprise, scale: Floats) -> None:
        """Take in the `count`th measurement."""
        variance = surprise.variance
        # The filters' levels follow a wave too, so only the rest of it shows in a surprise.
        shown = self._phases(age) - self._absorbed
        self._absorbed += surprise.gain @ scale / scale.sum() * shown
        limit, weight = _CLIP * np.sqrt(variance), 1 / variance.mean()
        target = shown @ self._amplitudes + np.clip(surprise.size, -limit, limit)
        self._gram[:] = _MEMORY * self._gram + np.outer(weight * shown, shown)
        self._moments[:] = _MEMORY * self._moments + np.outer(weight * shown, target)
        self._noise += (weight * variance - self._noise) * (1 - _MEMORY) / (1 - _MEMORY**count)
        if count > 4:  # Until then, the surprises show only that the levels were unknown.
            self._refit(age, scale)

    def _refit(self, age: int, scale: Floats) -> None:
        """Move each amplitude toward its shrunk fit, given all the others."""
        exposure = _twice(_paired(self._gram.diagonal()))[:, None] + _TINY
        error = np.sqrt(self._noise / exposure)
        alone = self._amplitudes + (self._moments - self._gram @ self._amplitudes) / exposure
        most = _MOST_POWER * _paired(exposure[:, 0])
        step = error * self._shrink(alone / error, scale / self._noise, most, age)
        step -= self._amplitudes
        # Waves that look alike on the epochs measured so far would all claim the same evidence.
        apart = np.sum(exposure * step**2, axis=0) + _TINY
        together = np.sum(step * (self._gram @ step), axis=0)
        self._amplitudes += step * (apart / np.maximum(apart, together))

    def _shrink(self, scores: Floats, clarity: Floats, most: Floats, age: int) -> Floats:
        """Return the likely signal in `scores`, whose noise has variance 1.

        The signal's variance is the wave's power times the bin's `clarity`.
        """
        size, total, squares = clarity.size, clarity.sum(), clarity @ clarity
        excess = np.maximum(_paired(scores**2 @ clarity) / total - 1, 0)
        # A log-likelihood ratio, over the number of bins that effectively count.
        evidence = total**2 / squares * (1 - 1 / size) * (excess - np.log1p(excess))
        odds_against = np.exp(self._doubt - self._kinship @ evidence)
        belief = (age * self._cycles >= _TURNS) / (1 + odds_against)
        power = np.minimum(excess * total / squares, most)

        strength = power * total
        along, alike = self._along_pattern(scores, strength, belief * strength / (strength + size))
        common = np.outer(along * _twice(_trust(alike * strength)), self._pattern)
        own = _trust(np.outer(_twice((1 - alike) * power), clarity))
        return np.asarray(_twice(belief)[:, None] * (common + own * (scores - common)))

    def _along_pattern(
        self, scores: Floats, strength: Floats, weights: Floats
    ) -> tuple[Floats, float]:
        """Bins often rise and fall on the same days. Follow that pattern by power iteration.

        Return each row's score along it, and the part of the seasons that it explains.
        """
        pattern = (_twice(weights) * (scores @ self._pattern)) @ scores + _TINY * scores[0]
        self._pattern[:] = pattern / (np.linalg.norm(pattern) + _TINY**2)
        along, waves = scores @ self._pattern, weights.sum()
        by_chance = waves * (1 + pattern.size / max(2 * waves, 1))
        alike = (weights @ _paired(along**2) - by_chance) / (weights @ strength + _TINY)
        return along, min(max(alike, 0.0), _MOST_ALIKE)

    def _phases(self, age: int) -> Floats:
        angles = 2 * np.pi * (age * self._cycles % 1)
        return np.concatenate([np.cos(angles), np.sin(angles)])


def _waves(epoch_seconds: int | None) -> tuple[Floats, Floats]:
    """Return the period and the harmonic of each wave, with no frequency twice."""
    periods = dict(_USUAL)
    for period in (_DAY / epoch_seconds, _WEEK / epoch_seconds) if epoch_seconds else ():
        if period < 1 / (1 - _MEMORY):  # To the filters, a longer one is a trend that bends.
            periods.setdefault(period, 4)
    waves: dict[float, tuple[float, int]] = {}
    for period, harmonics in periods.items():
        for harmonic in range(1, min(harmonics, int(period / 2)) + 1):
            waves.setdefault(round(period / harmonic, 6), (period, harmonic))
    table = np.array(list(waves.values()))
    return table[:, 0], table[:, 1]


def _trust(signal_to_noise: Floats) -> Floats:
    return signal_to_noise / (1 + signal_to_noise)


def _paired(rows: Floats) -> Floats:
    """From rows to waves: the mean of a cosine's and its sine's."""
    waves = rows.size // 2
    return (rows[:waves] + rows[waves:]) / 2


def _twice(waves: Floats) -> Floats:
    return np.concatenate([waves, waves])
