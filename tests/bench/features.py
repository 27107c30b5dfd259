"""Times each feature, at one size and at ten times that: `python -m tests.bench.features`"""

import os
import statistics
import sys
import tempfile
import time
import timeit
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import numpy as np

from hushgram_client import Reader
from hushgram_client.connection import Connection
from hushgram_client.fleet import Gateway
from hushgram_common.v1.histograms_pb2 import WatchReleasesRequest
from hushgram_common.v1.histograms_pb2_grpc import HistogramsStub
from hushgram_server import LocalServer
from tests.support.metrics import HOUR, declared, table, write_toml
from tests.support.processes import Served, hushgram
from tests.support.uploads import run_epochs


def seconds(work, repeat=5):
    return statistics.median(timeit.repeat(work, number=1, repeat=repeat))


def show(title, *times):
    print(f"{title}: " + " -> ".join(f"{each * 1000:,.4g} ms" for each in times), flush=True)


def command(*arguments):
    def run():
        result = hushgram(*arguments)
        assert result.returncode == 0, result.stderr

    return run


def with_bins(bins, **keys):
    return declared(browser=table(labels=list(map(str, range(bins - 2))), **keys))


def commands(folder):
    show("--help", seconds(command("--help")))
    metrics = with_bins(64, epoch="1000w")
    file = write_toml(folder / "m.toml", metrics)
    show("plan", seconds(command("plan", file, "--devices", 10**6)))
    with Served(file) as served:
        simulate = ["simulate", file, "--epochs=1", "--server", served.address, "--devices"]
        show(
            "simulate 1 and 10 million",
            *(seconds(command(*simulate, n), 3) for n in (10**6, 10**7)),
        )
    times = []
    for epochs in (200, 2000):
        counts = np.random.default_rng(0).poisson(1000 / np.arange(1, 33), (epochs, 32))
        header = ",".join(f"bin{n}" for n in range(32))
        np.savetxt(folder / "s.csv", counts, "%d", ",", header=header, comments="")
        options = ["--devices=100000", "--epsilon=1", "--window=20"]
        times.append(seconds(command("evaluate", folder / "s.csv", *options), 1))
    show("evaluate 200 and 2,000 epochs of 32 bins", *times)


def closing(folder):
    times = []
    for bins in (1_000, 10_000):
        with LocalServer(with_bins(bins)) as server, Gateway(server.address) as gateway:
            metric, closes = server.metrics["browser"], []
            for _ in range(5):
                gateway.send(metric, metric.epochs.at(server.clock()), np.arange(2000) % 100)
                closes.append(seconds(server.advance, 1))
        times.append(statistics.median(closes))
    show("closing an epoch of 1,000 and 10,000 bins, until it is readable", *times)

    for title, busy in [("with nothing else to do", False), ("while 10,000 bins close", True)]:
        metrics = with_bins(10_000, epoch="1s") | declared(small=table(epoch="1000w"))
        file = write_toml(folder / f"{busy}.toml", metrics)
        with Served(file) as served, Gateway(served.address) as gateway:
            waits, small, end = [], metrics["small"], time.time() + (20 if busy else 5)
            gateway.send(small, small.epochs.at(end), [0])  # Connect first.
            while (now := time.time()) < end:  # Twenty epochs include a checkpoint of the tracker.
                if busy and len(waits) % 20 == 0:
                    gateway.send(metrics["browser"], int(now), [0])
                waits.append(seconds(partial(gateway.send, small, small.epochs.at(now), [0]), 1))
        show(f"an upload's median and longest wait, {title}", statistics.median(waits), max(waits))


def history(folder):
    found = {}
    for epochs in (876, 8_760):
        metrics, database = with_bins(64), folder / f"{epochs}.db"
        local = LocalServer(metrics, start=time.time() - epochs * HOUR, database=database)
        with local as server, Gateway(server.address) as gateway:
            first = metrics["browser"].epochs.at(server.clock())
            server.clock.now = time.time()
            for epoch in range(first, first + epochs):
                gateway.send(metrics["browser"], epoch, np.arange(500) % 7)
            server.advance(0)
        served = Served(write_toml(folder / "m.toml", metrics), "--database", database)
        times = {"a restart, until it serves": seconds(served.start, 1)}
        with ExitStack() as stack:
            stack.callback(served.stop)
            reader = stack.enter_context(Reader(served.address))
            query = ["query", "browser", "--server", served.address]
            times["Reader.releases"] = seconds(lambda r=reader: r.releases("browser"), 3)
            times["Reader.span"] = seconds(lambda r=reader: r.span("browser"), 3)
            times["query to CSV"] = seconds(command(*query, "--last", epochs), 3)
            times["query --span all"] = seconds(command(*query, "--span=all"), 3)
        for title, each in times.items():
            found.setdefault(title, []).append(each)
    for title, times in found.items():
        show(f"876 and 8,760 releases of 64 bins, {title}", *times)


def watchers(folder):
    times = []
    for count in (50, 500):
        with LocalServer(with_bins(64)) as server, ExitStack() as stack:
            run_epochs(server, [0])
            request = WatchReleasesRequest(metric="browser", from_epoch=0)
            connections = [stack.enter_context(Connection(server.address)) for _ in range(count)]
            watches = [HistogramsStub(each.channel).WatchReleases(request) for each in connections]
            rounds = []
            for _ in range(6):
                started = time.perf_counter()
                assert all(next(watch).releases for watch in watches)
                run_epochs(server, [0])
                rounds.append(time.perf_counter() - started)
            times.append(statistics.median(rounds[1:]))
    show("from an upload until 50 and 500 watchers have its release", *times)


if __name__ == "__main__":
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    for part in (commands, closing, history, watchers):
        if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
            with tempfile.TemporaryDirectory() as name:
                part(Path(name))
