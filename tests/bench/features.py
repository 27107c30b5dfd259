"""Times each feature, at one size and at ten times that: `python -m tests.bench.features [PART ..]`

`page`, `closing` and `watchers` go by the wall clock, and the other parts by processor time.
"""

import os
import statistics
import sys
import tempfile
import time
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import numpy as np

from hushgram_client.connection import Connection
from hushgram_client.fleet import Gateway
from hushgram_common.v1.histograms_pb2 import WatchReleasesRequest
from hushgram_common.v1.histograms_pb2_grpc import HistogramsStub
from hushgram_server import LocalServer
from tests.bench import features_commands as commands
from tests.bench import features_page as page
from tests.bench import features_reading as reading
from tests.bench import features_sending as sending
from tests.bench.features_timers import seconds, show
from tests.support.metrics import declared, table, write_toml
from tests.support.processes import Served
from tests.support.uploads import run_epochs


def with_bins(bins, **keys):
    return declared(browser=table(labels=list(map(str, range(bins - 2))), **keys))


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


PARTS = (
    *(commands.starts, commands.plan, commands.simulate, commands.replay, commands.evaluate),
    *(sending.gateway, sending.device),
    *(reading.history, reading.versions, reading.splits, reading.kinds, reading.text),
    *(page.page, closing, watchers),
)


def main(names):
    parts = {part.__name__: part for part in PARTS}
    if not parts.keys() >= set(names):
        sys.exit(f"the parts are {', '.join(parts)}")
    for name in names or parts:
        with tempfile.TemporaryDirectory() as folder:
            parts[name](Path(folder))


if __name__ == "__main__":
    if "OPENBLAS_NUM_THREADS" not in os.environ:  # As in the commands. NumPy reads it on import.
        os.execve(sys.executable, sys.orig_argv, os.environ | {"OPENBLAS_NUM_THREADS": "1"})
    main(sys.argv[1:])
