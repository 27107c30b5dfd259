"""What the tracker and hindsight cost: `python -m tests.bench.accuracy_costs`."""

import resource
import time

import numpy as np

from hushgram_client.fleet import Gateway
from hushgram_common.limits import MAX_BINS
from hushgram_common.metrics_file import parse_metric
from hushgram_server.lab.evaluate import Setting
from hushgram_server.lab.local import LocalServer
from hushgram_server.track.hindsight import revise, stretch_of
from tests.support.publishing import zipf
from tests.support.tracking import mixtures, track


def print_peak_memory():
    """The most bins, with the most lanes that are followed, until a checkpoint has been saved."""
    labels = [f"label {number}" for number in range(MAX_BINS - 2)]
    keys = {"epsilon": 8, "window": 8, "epoch": "1h", "oracle": "grr"}
    metric = parse_metric("many", {"kind": "category", "labels": labels, **keys})
    with LocalServer({metric.name: metric}) as server, Gateway(server.address) as gateway:
        for _ in range(18):
            gateway.send(metric, metric.epochs.at(server.clock()), np.arange(100.0))
            server.advance()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    print(f"A server with {MAX_BINS:,} bins peaks at {peak / 1e6:.0f} MB.")


def print_hindsight():
    for bins in (10, 1_000):
        stretch = stretch_of(0, bins)
        _, measured = mixtures(np.tile(zipf(bins), (64, 1)), Setting(100_000, 8, 8), seed=0)
        live = track(measured)
        known = {epoch: (measured[0].bins, live[epoch % 64]) for epoch in stretch.read}
        start = time.process_time()
        revise(stretch, known)
        each = (time.process_time() - start) / len(stretch.revised)
        print(f"Hindsight on {bins:,} bins takes {each * 1e6:.0f} microseconds for a release.")


if __name__ == "__main__":
    print_peak_memory()
    print_hindsight()
