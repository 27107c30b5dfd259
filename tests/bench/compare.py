"""False alarms and power of `compare`: `python -m tests.bench.compare [RUNS [ROW]...]`."""

import sys

import numpy as np

from tests.support.comparing import alarms, changes_of, contrast_of
from tests.support.metrics import declared, table

SHARES = np.array([0.5, 0.3, 0.15, 0.05, 0])
# Epsilon, stride, decoys, and the epochs in a period.
SETTINGS = [
    (2, 7, 0.2, 7),
    (2, 7, 0.2, 28),
    (4, 7, 0.2, 28),
    (2, 1, 0.2, 7),
    (4, 1, 0.2, 14),
    (4, 7, 0, 3),
]


def main(runs=300, *places):
    rng = np.random.default_rng(0)
    print("| epsilon, stride, decoys, epochs | 0 | 0.01 | 0.1 | 0.5 | 1 | 4 deviations seen |")
    for epsilon, stride, decoys, epochs in [SETTINGS[int(place)] for place in places] or SETTINGS:
        metric = declared(m=table(epsilon=epsilon, window=stride, decoys=decoys))["m"]
        fleet = np.repeat(np.arange(5), (SHARES * 1_000 * stride).astype(int))

        def compare(after, turnover, metric=metric, fleet=fleet, epochs=epochs):
            contrasts = (
                contrast_of(metric, (fleet, after), epochs, turnover, rng) for _ in range(int(runs))
            )
            return [changes_of(metric, contrast) for contrast in contrasts]

        still = [compare(fleet, turnover) for turnover in (0, 0.01, 0.1, 0.5, 1)]
        deviation = np.std([each.after[1] - each.before[1] for each in still[-1]])
        moved = fleet.copy()
        moved[: round(4 * deviation * fleet.size)] = 1
        cells = [*(alarms(each).mean() for each in still), alarms(compare(moved, 1))[1]]
        print(
            f"| {epsilon}, {stride}, {decoys}, {epochs} |",
            *(f"{c:.1%} |" for c in cells),
            flush=True,
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
