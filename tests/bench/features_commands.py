"""Times the commands that need no history, and how long each takes to start."""

import numpy as np

from hushgram_server import LocalServer
from hushgram_server.cli import main
from tests.bench.features_fleets import RNG, labels, metrics_with
from tests.bench.features_timers import command, processor_seconds, show, show_growth
from tests.support.metrics import HOUR, START, write_toml

DAY = 24 * HOUR


def starts(folder):
    print("\nEach command's start")
    show("  --help", processor_seconds(command("--help")))
    for name in main.list_commands(None):
        show(f"  {name} --help", processor_seconds(command(name, "--help"), repeat=1))
    metrics = metrics_with("category")
    show("  privacy", processor_seconds(command("privacy", write_toml(folder / "m.toml", metrics))))
    with LocalServer(metrics) as server:
        show("  query", processor_seconds(command("query", "--server", server.address)))


def with_labels(count, **keys):
    return {
        "category": metrics_with("category", labels=labels(count), **keys),
        "split": metrics_with("category", 8, labels=labels(count), **keys),
        "set": metrics_with("set", labels=labels(count), max_labels=4, **keys),
        "counts": metrics_with("counts", labels=labels(count), max_events=20, **keys),
    }


def plan(folder):
    def times(count):
        return {
            name: once("plan", write_toml(folder / "m.toml", metrics), "--error=0.01")
            for name, metrics in with_labels(count, window=30).items()
        }

    show_growth("plan, with 100 and 1,000 labels", times(100), times(1_000))


def simulate(folder):
    def one_epoch(metrics, devices):
        with LocalServer(metrics) as server:
            file = write_toml(folder / "m.toml", metrics)
            options = "--epochs=1", "--server", server.address, "--devices", devices
            return once("simulate", file, *options)

    def times(devices):
        keys = {"epoch": "500w", "window": 10}
        cases = with_labels(30, **keys) | {
            kind: metrics_with(kind, **keys) for kind in ("mean", "text")
        }
        return {name: one_epoch(metrics, devices) for name, metrics in cases.items()}

    show_growth("simulate, 200,000 and 2 million devices", times(200_000), times(2_000_000))


def replay(folder):
    cases = {
        "labels": ["--value=command"],
        "--set": ["--value=command", "--set=4"],
        "--counts": ["--value=command", "--counts=10"],
        "--mean --by --hindsight": ["--value=ms", "--mean=0,999", "--by=os", "--hindsight"],
    }

    def times(rows):
        file = write_events(folder / "events.csv", rows)
        options = file, "--time=time", "--device=user", "--epoch=1d", "--epsilon=2"
        return {name: once("replay", *options, *more) for name, more in cases.items()}

    show_growth("replay, 30,000 and 300,000 rows", times(30_000), times(300_000))


def write_events(path, rows):
    times = np.sort(RNG.integers(START, START + 30 * DAY, rows)).astype("datetime64[s]")
    numbers = (
        RNG.integers(rows // 50, size=rows),
        RNG.zipf(1.5, rows) % 30,
        RNG.integers(999, size=rows),
    )
    lines = (
        f"{time},user{user},os{user % 3},command{name},{ms}\n"
        for time, user, name, ms in zip(
            times.astype(str), *(n.tolist() for n in numbers), strict=True
        )
    )
    path.write_text("time,user,os,command,ms\n" + "".join(lines))
    return path


def evaluate(folder):
    def times(epochs):
        counts = RNG.poisson(1000 / np.arange(1, 33), (epochs, 32))
        header = ",".join(f"bin{n}" for n in range(32))
        np.savetxt(folder / "s.csv", counts, "%d", ",", header=header, comments="")
        options = "--devices=100000", "--epsilon=1", "--window=20"
        return {"32 bins": once("evaluate", folder / "s.csv", *options)}

    show_growth("evaluate, 100 and 1,000 epochs", times(100), times(1_000))


def once(*arguments):
    return processor_seconds(command(*arguments), repeat=1)
