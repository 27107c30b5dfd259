"""What the tracker and hindsight cost: `python -m tests.bench.accuracy_costs`."""

import resource
import tempfile
import time
from functools import partial
from pathlib import Path
from urllib.parse import urlencode

import numpy as np

from hushgram_client import Reader
from hushgram_client.fleet import Gateway
from hushgram_common.limits import MAX_BINS
from hushgram_common.metrics_file import parse_metric
from hushgram_server.lab.local import LocalServer
from tests.bench.features_fleets import build_history, labels, metrics_with, serving
from tests.bench.features_reading import YEAR
from tests.support.processes import http_get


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


def read_year(database, metrics, group, way, hindsight):
    """Return the processor time of a new server, which has revised nothing yet, and its reader."""
    with serving(database, metrics, YEAR) as server, Reader(server.address) as reader:
        reader.releases("m", last=1)
        query = {"metric": "m", "group": group, "hindsight": str(hindsight).lower()}
        url = f"{server.http_url}/api/timeline?{urlencode(query)}&bin=label+0"
        start = time.process_time()
        if way == "page":
            assert http_get(url)[0] == 200
        else:
            assert sum(1 for _ in reader.stream("m", group=group, hindsight=hindsight)) == YEAR
        return time.process_time() - start


def print_hindsight():
    cases = {
        f"{bins:,} bins": (metrics_with("category", labels=labels(bins - 2)), "")
        for bins in (8, 64, 1_000)
    }
    split = metrics_with("buckets", 40, edges=list(range(16)), epsilon=8.0)
    cases["one of 40 groups"] = split, "label 0"
    print("| a year of hourly releases | seconds | in hindsight | ratio |\n|---|---|---|---|")
    for name, (metrics, group) in cases.items():
        with tempfile.TemporaryDirectory() as folder:
            database = Path(folder, "server.db")
            build_history(database, [metrics], YEAR)
            for way in "Reader", "page":
                read = partial(read_year, database, metrics, group, way)
                plain, revised = np.min([(read(False), read(True)) for _ in range(2)], axis=0)
                print(f"| {name}, {way} | {plain:.2f} | {revised:.2f} | {revised / plain:.2f} |")


if __name__ == "__main__":
    print_peak_memory()
    print_hindsight()
