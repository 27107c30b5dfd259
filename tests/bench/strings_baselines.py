"""Two published ways to find unknown strings, simulated at the level of counts, and flattered.

Each has an ideal `oue` with no hash collisions and no publishing noise, knows the alphabet, and
may test `BUDGET` candidates in a step. Each returns how many true strings it finds, at a threshold
that lets a false one through once in 20 runs.
"""

import itertools
import math

import numpy as np
from scipy import stats

BUDGET = 2**28
FALSE_RATE = 0.05


class Trial:
    def __init__(self, texts, shares, reports, epsilon, rng):
        self.texts, self.shares, self.reports, self.rng = texts, shares, reports, rng
        self.q = 1 / (math.exp(epsilon) + 1)
        self.alphabet = len(set(b"".join(texts))) + 1  # And padding.
        self.lengths = np.array([len(text) for text in texts])

    def holders(self, devices):
        return self.rng.multinomial(devices, self.shares)

    def counts(self, holders, devices):
        holders = holders.astype(np.int64)
        return self.rng.binomial(holders, 0.5) + self.rng.binomial(devices - holders, self.q)

    def threshold(self, devices, candidates, rate):
        """Return the count that only `rate` of that many false candidates exceed."""
        return stats.binom.isf(min(rate / max(candidates, 1), 1), devices, self.q)

    def best(self, counts, false, keep, devices):
        """Return which of the true `counts` are among the `keep` highest, beside the false ones."""
        ranked = np.argsort(-(counts + self.rng.random(len(counts))))
        tails = stats.binom.sf(counts[ranked] - [[0], [1]], devices, self.q)
        ahead = false * (tails[0] + self.rng.random(len(counts)) * (tails[1] - tails[0]))
        return ranked[np.arange(len(counts)) + ahead < keep]

    def numbered(self, start, stop):
        """Give the strings one number for each distinct piece."""
        numbers = {}
        return np.array([numbers.setdefault(text[start:stop], len(numbers)) for text in self.texts])


def pem_plus(trial, max_bytes, step, most_kept=4_096):
    """Prefix extending (Wang, Li and Jha). An ended string is judged on all later groups."""
    groups, fan = math.ceil(max_bytes / step), trial.alphabet**step
    devices, keep = trial.reports // groups, min(most_kept, BUDGET // fan)
    held = [trial.holders(devices) for _ in range(groups)]
    alive, prefixes, found = np.ones(len(trial.texts), bool), 1, 0
    for group in range(groups if keep else 0):
        end, is_last = step * (group + 1), group == groups - 1
        ends = alive & ((trial.lengths < end) | is_last)
        pooled = devices * (groups - group)
        endings = fan if is_last else sum(trial.alphabet**n for n in range(step))
        needed = trial.threshold(pooled, prefixes * endings, FALSE_RATE / groups)
        found += np.count_nonzero(trial.counts(sum(held[group:])[ends], pooled) > needed)

        alive &= ~ends
        prefix = trial.numbered(0, end)
        tested = np.unique(prefix[alive])
        counts = trial.counts(np.bincount(prefix, held[group])[tested], devices)
        alive &= np.isin(prefix, tested[trial.best(counts, prefixes * fan, keep, devices)])
        prefixes = min(keep, prefixes * fan)
    return found


def sfp(trial, max_bytes, step, hash_bits, keep, for_words):
    """The sequence fragment puzzle (Apple, 2017), with the devices and not the budget split."""
    places, hashes = math.ceil(max_bytes / step), 2**hash_bits
    fragments = hashes * trial.alphabet**step
    if fragments > BUDGET:
        return 0
    checkers = int(trial.reports * for_words)
    devices = (trial.reports - checkers) // places
    hashed = trial.rng.integers(hashes, size=len(trial.texts))
    alive, puzzles = np.ones(len(trial.texts), bool), np.ones(hashes)
    for start in range(0, max_bytes, step):
        true, own = np.unique(
            trial.numbered(start, start + step) * hashes + hashed, return_inverse=True
        )
        counts = trial.counts(np.bincount(own, trial.holders(devices)), devices)
        kept = trial.best(counts, max(fragments - len(true), 0), keep, devices)
        alive &= np.isin(own, kept)
        false = trial.rng.integers(hashes, size=min(keep, fragments) - len(kept))
        puzzles *= np.bincount(np.append(true[kept] % hashes, false), minlength=hashes)
    easiest = np.argsort(puzzles)
    solved = easiest[np.cumsum(puzzles[easiest]) <= BUDGET]
    alive &= np.isin(hashed, solved)
    needed = trial.threshold(checkers, puzzles[solved].sum() / hashes, FALSE_RATE)
    return np.count_nonzero(trial.counts(trial.holders(checkers)[alive], checkers) > needed)


SETTINGS = {
    pem_plus: [(step, kept) for step in (1, 2, 3, 4) for kept in (256, 4_096)],
    sfp: list(itertools.product((2, 3, 4), (6, 8), (64, 256, 512), (0.1, 0.2))),
}


def at_its_best(method, trial, max_bytes, runs):
    """Choose the setting by one run of each, and return the mean of fresh runs at that one."""
    setting = max(SETTINGS[method], key=lambda each: method(trial, max_bytes, *each))
    return float(np.mean([method(trial, max_bytes, *setting) for _ in range(runs)]))
