"""Measures `hushgram replay` through the command: its error, its memory, and how its time grows.

python -m tests.bench.replay [FLIGHTS]

FLIGHTS has the columns of examples/data/flights.csv.gz, which is the default.
"""

import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import numpy as np

RUNS = 5
FLIGHTS = [
    "--value carrier",
    "--value dep_delay --edges -30,0,15,60,180",
    "--value dep_delay --mean -30,120",
    "--value carrier --device tailnum --window 4",
]
GENERATED = [
    "--value label",
    "--value number --mean 0,1000 --device device --window 4",
    "--value label --counts 5 --device device --by system",
]
ERRORS = re.compile(r"off by ([\d.]+).*?off by ([\d.]+); theory gives ([\d.]+)", re.DOTALL)


class Run(NamedTuple):
    output: str
    seconds: float
    cpu_seconds: float
    megabytes: float


def main():
    default = Path(__file__).parents[2] / "examples/data/flights.csv.gz"
    misses = measure_errors(sys.argv[1] if len(sys.argv) > 1 else default) + measure_growth()
    sys.exit("\n".join(misses) or None)


def measure_errors(flights):
    misses = []
    print("| options | estimate | published | theory | CPU s | MB |\n|---|---|---|---|---|---|")
    for options in FLIGHTS:
        runs = [replay(flights, f"--time dep_time --epoch 1w {options}") for _ in range(RUNS)]
        errors = np.array([ERRORS.search(run.output).groups() for run in runs], float)
        estimate, published, theory = np.sqrt(np.mean(errors**2, axis=0))
        megabytes = max(run.megabytes for run in runs)
        print(
            f"| `{options}` | {estimate:.2f} | {published:.2f} | {theory:.2f} "
            f"| {fmean(run.cpu_seconds for run in runs):.1f} | {megabytes:.0f} |"
        )
        if not 0.8 < published / theory < 1.2 or megabytes > 500:
            misses.append(f"{options}: the error is not theory's, or it took over 500 MB")
    return misses


def measure_growth():
    misses = []
    print("\n| options | rows | s | CPU s | MB |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        paths = {rows: write_events(Path(folder, f"{rows}.csv"), rows) for rows in (10**6, 10**7)}
        for options in GENERATED:
            runs = [replay(path, f"--time time --epoch 1d {options}") for path in paths.values()]
            for rows, (_, seconds, cpu_seconds, megabytes) in zip(paths, runs, strict=True):
                print(
                    f"| `{options}` | {rows:,} | {seconds:.1f} | {cpu_seconds:.1f} "
                    f"| {megabytes:.0f} |"
                )
            small, large = runs
            if large.cpu_seconds > 12 * small.cpu_seconds or large.megabytes > 1_000:
                misses.append(f"{options}: over 12 times as long, or over 1 GB")
    return misses


def write_events(path, rows):
    """Ninety days in no order, 50 labels, 3 systems, and five rows for each device on average."""
    rng = np.random.default_rng(0)
    size = 100_000  # Small, since a child's peak memory starts from its parent's.
    with path.open("w") as file:
        file.write("time,device,label,number,system\n")
        for _ in range(rows // size):
            times = np.datetime64("2024-01-01T00:00:00") + rng.integers(90 * 86_400, size=size)
            columns = (
                times.astype(str),
                rng.integers(rows // 5, size=size),
                np.sqrt(rng.integers(2_500, size=size)).astype(int),
                rng.integers(100_000, size=size) / 100,
                rng.integers(3, size=size),
            )
            line = "{}Z,device-{},label-{},{},os-{}\n".format
            file.writelines(map(line, *(column.tolist() for column in columns)))
    return path


def replay(path, options):
    hushgram = Path(sys.executable).with_name("hushgram")
    command = [hushgram, "replay", path, "--epsilon", "2", *options.split()]
    start = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as process:
        output = process.stdout.read().decode()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(output)
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return Run(output, time.perf_counter() - start, usage.ru_utime + usage.ru_stime, peak / 1e6)


if __name__ == "__main__":
    main()
