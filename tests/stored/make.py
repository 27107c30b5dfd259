"""Writes the sample of the current format: `python -m tests.stored.make`. Samples never change."""

import gzip
import json
import tempfile
from dataclasses import asdict
from pathlib import Path

import numpy as np

from hushgram_client import Device, Reader
from hushgram_client.sealed import FORMAT_VERSION as DEVICE_FORMAT
from hushgram_server import LocalServer
from hushgram_server.store.backup import copy_store
from hushgram_server.store.migrations import FORMAT_VERSION as SERVER_FORMAT
from tests.support.metrics import EPOCH, HOUR, START, declared, table
from tests.support.processes import free_port
from tests.support.uploads import run_epochs, send, upload

METRICS = declared(browser=table(window=4, stride=1, decoys=0), dark=table("flag", decoys=0))
OPEN_EPOCH = EPOCH + 22
NOW = START + 22 * HOUR
OPEN_ID = bytes(range(16))


def as_json(releases):
    return json.loads(json.dumps([asdict(release) for release in releases], default=str))


def make(work, sample):
    """The database has a checkpoint, an empty epoch, lost ones and an open tally. The device
    has a spend, a queued report and a cap."""
    fleet, (first, second) = np.repeat([0, 1], 500), (str(work / name) for name in "ab")
    with LocalServer(METRICS, start=START, database=first) as server:
        run_epochs(server, fleet, [], *[fleet] * 17)
    copy_store(first, second)
    with LocalServer(METRICS, start=START + 20 * HOUR, database=second) as server:
        server.advance()
        run_epochs(server, fleet)
        send(server.address, upload(METRICS["browser"], OPEN_EPOCH, id=OPEN_ID))
        releases = as_json(Reader(server.address).releases("browser"))
    device = Device(METRICS, f"127.0.0.1:{free_port()}", work, clock=server.clock)
    device.controls.set_cap("dark", 2)
    device.flush()

    sample.mkdir()
    files = {"server.db": Path(second), **{n: work / n for n in ("device.db", "choices.db")}}
    contents = {name: path.read_bytes() for name, path in files.items()}
    for name, content in (contents | {"releases.json": json.dumps(releases).encode()}).items():
        (sample / f"{name}.gz").write_bytes(gzip.compress(content, mtime=0))


CURRENT = Path(__file__).with_name(f"server-{SERVER_FORMAT}-device-{DEVICE_FORMAT}")

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        make(Path(folder), CURRENT)
