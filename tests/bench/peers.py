"""The oracles' speed beside multi-freq-ldpy, pure-ldp and OpenDP: `python -m tests.bench.peers`.

The peers are installed on first use, in their own environment under the user's cache folder. Both
sides take turns on one core and are timed by CPU time. The table goes to standard output, and each
case behind it to standard error.
"""

import contextlib
import json
import os
import subprocess
import sys
import venv
from pathlib import Path

import numpy as np

from hushgram_common import oracle, random_response
from hushgram_common.metrics_file import parse_metric
from hushgram_common.reports import randomize
from tests.bench.timing import best_rate

# pure-ldp imports the last two without declaring them.
REQUIREMENTS = (
    "multi-freq-ldpy==0.2.5",
    "pure-ldp==1.2.0",
    "opendp==0.16.0",
    "scikit-learn",
    "statsmodels",
)
NAMES = ("grr", "oue", "subset")
SIZES = (2, 5, 17, 64, 100, 300, 1000, 4096)
EPSILONS = (0.5, 1.0, 2.0, 4.0)
DECOYS = 0.2


def main():
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    columns = [(job, name) for job in ("perturb", "tally", "decoys") for name in NAMES]
    with running_peers() as ask:
        rows = [[f"{size:,}", *(cell(ask, *each, size) for each in columns)] for size in SIZES]
        one_bit = best_rate(lambda: [random_response(1, 1.0) for _ in range(2000)], 2000)
        one_bit_ratio = one_bit / ask("one_bit", 1.0)["OpenDP"]
    header = ["bins", *(f"{job} `{name}`" for job, name in columns)]
    for row in (header, ["--:"] * len(header), *rows):
        print("|", " | ".join(row), "|")
    print(
        f"\nA cell is our rate over the fastest peer's, at the worst epsilon of {EPSILONS}, "
        "and in brackets our millions of reports a second there. Tallying includes `recover`.\n"
        "With decoys, we take encoded values and integer ids, and the peers only perturb.\n"
        f"`random_response` on one bit: {one_bit_ratio:.0f}x OpenDP ({one_bit / 1e6:.2f})."
    )


def fastest_peer_tally_rate(name, size, epsilon):
    """Return the reports a second that the fastest peer tallies in memory, measured now."""
    with running_peers() as ask:
        return max(ask("tally", oracle(name, size, epsilon).name, size, float(epsilon)).values())


def cell(ask, job, name, size):
    cases = []
    for epsilon in EPSILONS:
        theirs = ask("perturb" if job == "decoys" else job, name, size, epsilon)
        peer = max(theirs, key=theirs.get)
        ours = our_rate(job, oracle(name, size, epsilon))
        cases.append((ours / theirs[peer], ours))
        print(
            f"{job} {name}, {size} bins, epsilon {epsilon}: {1e9 / ours:.1f} ns a report, "
            f"against {1e9 / theirs[peer]:.0f} for {peer}",
            file=sys.stderr,
        )
    ratio, ours = min(cases)
    return f"{ratio:.0f}x ({float(f'{ours / 1e6:.3g}'):,g})"


def our_rate(job, ours):
    count = min(10**6, 8 * 10**6 // ours.report_bytes)
    bins = np.random.default_rng(0).integers(ours.size, size=count)
    if job == "perturb":
        return best_rate(lambda: ours.perturb(bins), count)
    if job == "decoys":
        metric, ids = metric_with_decoys(ours), np.arange(count)
        return best_rate(lambda: randomize(metric, bins, ids), count)
    payload = ours.perturb(bins)
    return best_rate(lambda: ours.recover(ours.tally(payload, count), count), count)


def metric_with_decoys(ours):
    """A category, whose map is the costliest, unless there are too few bins for one."""
    if ours.size > 2:
        kind = {"kind": "category", "labels": [f"label {n}" for n in range(ours.size - 2)]}
    else:
        kind = {"kind": "buckets", "edges": [0, 1]} if ours.name != "grr" else {"kind": "flag"}
    keys = {"oracle": ours.name, "epsilon": ours.epsilon, "window": 1, "epoch": "1d"}
    return parse_metric("m", {**kind, **keys, "decoys": DECOYS})


@contextlib.contextmanager
def running_peers():
    """Yield a function that has the peers do a job of `peer_rates`, and returns their rates."""
    with subprocess.Popen(
        [installed_python(), "-m", "tests.bench.peer_rates"],
        cwd=Path(__file__).parents[2],
        env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as peers:

        def ask(*job):
            print(json.dumps(job), file=peers.stdin, flush=True)
            return json.loads(peers.stdout.readline() or sys.exit("the peers failed; see above"))

        yield ask


def installed_python():
    folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "hushgram" / "peers"
    python, record = folder / "bin" / "python", folder / "installed.txt"
    if not record.exists() or record.read_text() != " ".join(REQUIREMENTS):
        print(f"Installing the peers in {folder}", file=sys.stderr)
        venv.create(folder, with_pip=True, clear=True)
        install = [python, "-m", "pip", "install", "--quiet", "--no-compile", *REQUIREMENTS]
        subprocess.run(install, check=True, stdout=sys.stderr)
        record.write_text(" ".join(REQUIREMENTS))
    return python


if __name__ == "__main__":
    main()
