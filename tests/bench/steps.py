"""The publisher's error with each step switched off: `python -m tests.bench.steps`.

The product has no switches, so each variant patches one function. docs/benchmarks.md has the table.
"""

from contextlib import ExitStack
from fractions import Fraction
from unittest.mock import patch

import numpy as np

from hushgram_server.publish import grouping, lane, policy
from tests.support.publishing import error_ratios, errors, sparse, still, zipf

FEW, MANY = 8, 2_000
SUMS_SHARE = 0.2  # Of the budget, in the variant that pays for each group's sum.


def drifting(rng):
    walk = rng.normal(0, 0.01, (200, FEW)).cumsum(axis=0)
    return np.rint(2_000 * zipf(FEW) * np.exp(walk)).astype(int)


def jumping(rng, people=100_000):
    levels = rng.multinomial(people, rng.dirichlet(np.ones(FEW), 3))
    return levels[np.searchsorted([rng.integers(50, 70), rng.integers(150, 170)], range(200))]


def racing(rng, people=100_000):
    return rng.multinomial(people, rng.dirichlet(np.ones(FEW), 200))


def waking(rng, people=100_000):
    stream = racing(rng, people)
    return stream[np.maximum(range(200), rng.integers(100, 120))]


# A name, the stream, the window, the devices' epsilon if they randomize, and the number of runs.
CASES = [
    ("8 bins, drifting, w 20", drifting, 20, None, 20),
    ("8 bins, two jumps, w 20", jumping, 20, None, 20),
    ("8 bins, racing, w 20", racing, 20, None, 20),
    ("8 bins, two jumps, 2,000 people, w 20", lambda rng: jumping(rng, 2_000), 20, None, 20),
    ("8 bins, still then racing, w 20", waking, 20, None, 20),
    ("8 bins, still then racing, 2,000 people, w 20", lambda r: waking(r, 2_000), 20, None, 20),
    ("8 bins, local, w 1", lambda rng: rng.multinomial(6_500, zipf(FEW), 200), 1, 2.0, 10),
    ("2,000 sparse, w 1", lambda rng: still(sparse(MANY, rng), 40), 1, None, 2),
    ("2,000 sparse, w 10", lambda rng: still(sparse(MANY, rng), 80), 10, None, 2),
    ("2,000 on 3 levels, w 1", lambda rng: still(rng.choice([0, 30, 99], MANY), 40), 1, None, 2),
    ("2,000 Zipf, w 1", lambda rng: rng.multinomial(20_000, zipf(MANY), 40), 1, None, 2),
    ("2,000 Zipf, local, w 1", lambda rng: rng.multinomial(50_000, zipf(MANY), 40), 1, 2.0, 2),
]


def even_offer(terms, *_):
    return policy.Offer(release=Fraction(terms.epsilon, terms.window))


VARIANTS = {
    "all steps": None,
    "no test (1)": (policy, "_guard_against_jumps", lambda spacing, *_: (spacing, Fraction(0))),
    "even budget (1, 2)": (lane, "make_offer", even_offer),
    "no sort (3)": (grouping, "roulette_sort", lambda shares, *_: np.arange(shares.size)),
    "plain sort (3)": (grouping, "roulette_sort", lambda shares, *_: np.argsort(shares)),
    "one group (4)": (grouping, "group_greedily", lambda shares, _: np.zeros(shares.size, int)),
    "no means (5)": (lane, "smooth", lambda measured, *_: measured.shares),
}


def errors_with_paid_sums(stream, rng):
    """Step 5 as claimed: one more draw on each group's exact sum, weighed in at its best."""
    reports = stream.sum(axis=1, keepdims=True)
    published = errors(stream, 1, rng, epsilon=1 - SUMS_SHARE)[0] + stream / reports
    for shares, counts in zip(published, stream, strict=True):
        _, groups, sizes = np.unique(shares, return_inverse=True, return_counts=True)
        sums = np.bincount(groups, counts) + rng.laplace(0, 2 / SUMS_SHARE, sizes.size)
        weight = sizes * SUMS_SHARE**2 / (sizes * SUMS_SHARE**2 + (1 - SUMS_SHARE) ** 2)
        shares += weight[groups] * ((sums / sizes)[groups] / counts.sum() - shares)
    return published - stream / reports, rng.laplace(0, 2, stream.shape) / reports


def cell(run, make_stream, runs):
    rngs = map(np.random.default_rng, range(runs))
    return "{:.2f} / {:.2f}".format(*error_ratios([run(make_stream(rng), rng) for rng in rngs]))


def row(make_stream, window, local_epsilon, runs):
    for variant in VARIANTS.values():
        with ExitStack() as stack:
            if variant:
                stack.enter_context(patch.object(*variant))
            yield cell(lambda s, rng: errors(s, window, rng, local_epsilon), make_stream, runs)
    payable = window == 1 and not local_epsilon
    yield cell(errors_with_paid_sums, make_stream, runs) if payable else ""


def main():
    print("RMSE over that of plain noise: in one epoch / in a mean of twenty\n")
    print("| stream |", " | ".join(VARIANTS), "| paid sums (5) |")
    print("|---" * (len(VARIANTS) + 2) + "|")
    for name, *case in CASES:
        print("|", " | ".join([name, *row(*case)]), "|", flush=True)


if __name__ == "__main__":
    main()
