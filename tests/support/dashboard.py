"""A real server with a dashboard, and a quick way to give it releases."""

import subprocess

import numpy as np

from hushgram_client.fleet import Gateway
from hushgram_server import LocalServer
from tests.support.metrics import START, declared, table
from tests.support.processes import HUSHGRAM


def hourly(name="m", **keys):
    """So little noise that a test of the page can tell what it should show."""
    return declared(**{name: table(epsilon=30.0, publish_epsilon=1000.0, decoys=0, **keys)})


def category(labels, name="m", **keys):
    return hourly(name, kind="category", labels=list(labels), **keys)


def serving(metrics, **options):
    return LocalServer(metrics, **{"start": START, "http": "127.0.0.1:0", **options})


def release(server, **counts):
    """Release one epoch. For each metric, `{value: how many devices hold it}`."""
    with Gateway(server.address) as gateway:
        for name, held in counts.items():
            metric = server.metrics[name]
            encoded = np.repeat([metric.kind.encode(value) for value in held], [*held.values()])
            gateway.send(metric, metric.epochs.at(server.clock()), encoded)
    server.advance()


def query_csv(address, *arguments):
    """As bytes, so that line endings are compared too."""
    command = [*HUSHGRAM, "query", *arguments, "--format", "csv", "--server", address]
    return subprocess.run(command, capture_output=True, check=True).stdout
