import itertools
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from hushgram_client import Reader
from hushgram_server import LocalServer
from tests.support.metrics import EPOCH, START, declared, every_kind, table, write_toml
from tests.support.processes import Served
from tests.support.stats import fits_normal

STRIDE = 4
LABELS = ["chrome"] * 6 + ["firefox"] * 3 + ["lynx"]
TRUTH = {
    "browser": [0.6, 0.3, 0, 0.1, 0],
    "dark": [0.75, 0.25],
    "startup": [0, 0.5, 0, 0.5],
    "battery": [0.8],
}


def values_of(n):
    startup = 42 if n % 2 else None
    return {"browser": LABELS[n % 10], "dark": n % 4 == 0, "startup": startup, "battery": 80}


def deviations(metric, shares):
    """Of the shares that 1,000 reports in a stride's releases give, from first principles."""
    p, q, shares = metric.oracle.p, metric.oracle.q, np.array(shares)
    supported = shares * p + (1 - shares) * q
    laplace = STRIDE * 2 * (2 / metric.publish_epsilon) ** 2
    return np.sqrt(1000 * supported * (1 - supported) + laplace) / (1000 * (p - q))


def test_a_thousand_devices_report_once_in_a_stride_and_a_watcher_sees_it_all():
    metrics = every_kind(window=STRIDE, epsilon=4)
    local = LocalServer(metrics, start=START)
    with ThreadPoolExecutor(32) as pool, local as server, Reader(server.address) as reader:
        watched = {
            name: pool.submit(list, itertools.islice(reader.watch(name), STRIDE))
            for name in metrics
        }
        devices = [server.device(values=values_of(n), timeout=120) for n in range(1000)]
        sent = np.zeros(1000, int)
        for _ in range(STRIDE):
            for n, outcomes in enumerate(pool.map(lambda device: device.flush(), devices)):
                sent[n] += sum(outcome.status == "sent" for outcome in outcomes.values())
            server.advance()
        assert set(sent) == {len(metrics)}

        for name, metric in metrics.items():
            releases, span = reader.releases(name), reader.span(name)
            assert watched[name].result(60) == releases
            assert [release.epoch - EPOCH for release in releases] == list(range(STRIDE))
            assert sum(release.reports for release in releases) == span.reports == 1000
            shares = np.array(span.published) / (100 if name == "battery" else 1)
            assert fits_normal(shares - TRUTH[name], deviations(metric, TRUTH[name]))
            assert not fits_normal(shares - TRUTH[name] - 0.3, deviations(metric, TRUTH[name]))


def test_five_thousand_devices_that_connect_at_once_are_all_accepted(tmp_path, pytestconfig):
    metrics = declared(browser=table(grace="1h"))
    file = write_toml(tmp_path / "m.toml", metrics)
    with Served(file) as served:
        command = [sys.executable, "-m", "tests.support.stampede", file, served.address, "5000"]
        assert subprocess.check_output(command, cwd=pytestconfig.rootpath, timeout=280) == b"5000\n"
    with LocalServer(metrics, start=time.time(), database=tmp_path / "m.db") as server:
        server.advance()
        assert Reader(server.address).span("browser").reports == 5000
