"""`plan` against simulation, on fleets that last: `python -m tests.bench.plan --help`.

Each cell is the planned error over the simulated one, for one epoch and for the span. A split has
those of its total, and then those of a group, which is `inf` if it has too few devices to tell.
"""

import argparse
import os

import numpy as np

from hushgram_server.lab.plan import Plan
from tests.support.comparing import measured
from tests.support.kinds_fleet import KINDS, even_fleet, metric_of_kind, readouts, true_shares

UNSPLIT = {
    "flag": {"kind": "flag"},
    "category": {"kind": "category", "labels": list("abcdef")},
    "buckets": {"kind": "buckets", "edges": list(range(21))},
    "two levels": KINDS["mean"] | {"levels": 2},
    "dense set": {"kind": "set", "labels": list("abcde"), "max_labels": 4},
    **{name: KINDS[name] for name in ("mean", "set", "counts")},
}
KINDS |= UNSPLIT | {f"{name} by": keys | {"by": "os"} for name, keys in UNSPLIT.items()}
# Epsilon, stride, decoys, turnover, and the epochs in the span.
SETTINGS = [(2, 7, 0.2, 0, 14), (4, 1, 0.2, 0, 10), (6, 2, 0.2, 0.05, 12), (5, 3, 0, 0, 6)]
REPORTS = 2_000  # In an epoch.


def squared_error(readout, shares, truth):
    """Noise can leave a group with no size, and so with no figures."""
    published = readout.published(shares)
    return np.nan if published is None else np.mean((published - readout.published(truth)) ** 2)


def ratios(metric, turnover, span, figures, rng):
    """It runs until it has seen that many independent `figures`."""
    seats, parts, squares = np.arange(REPORTS * metric.stride), readouts(metric), []
    fleet = even_fleet(metric, seats.size, rng)
    truth = true_shares(metric, *fleet)
    for _ in range(figures // max(len(parts[0].bins) - 1, 1)):
        shares = [each.shares for each in measured(metric, *fleet, [seats] * span, turnover, rng)]
        both = shares[0], np.mean(shares, axis=0)
        squares.append([[squared_error(part, each, truth) for each in both] for part in parts])
    total, *groups = np.nanmean(squares, axis=0)
    plan = Plan(metric, seats.size, turnover)
    found = [np.array([plan.error(1), plan.error(span)]) / np.sqrt(total)]
    if groups:
        planned = [plan.error(epochs, in_group=True) for epochs in (1, span)]
        found.append(planned / np.sqrt(np.mean(groups, axis=0)))
    return np.ravel(found)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--figures", type=int, default=1_000, help="1,000 leave 2% to chance")
    parser.add_argument("kinds", nargs="*", help="by default, all")
    arguments, rng = parser.parse_args(), np.random.default_rng(0)
    os.urandom = rng.bytes
    print("| kind |", *(f"{setting} |" for setting in SETTINGS))
    for name in arguments.kinds or sorted(KINDS):
        cells = (
            ratios(metric_of_kind(name, *setting[:3]), *setting[3:], arguments.figures, rng)
            for setting in SETTINGS
        )
        print(f"| {name} |", *(", ".join(f"{r:.2f}" for r in c) + " |" for c in cells), flush=True)


if __name__ == "__main__":
    main()
