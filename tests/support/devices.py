"""A device whose server is down, and a look into a device's folder."""

import time

from hushgram_client import Device
from hushgram_client.state_dir import StateDir
from tests.support.metrics import declared
from tests.support.processes import free_port


def offline(state_dir, clock, metrics=None, **options):
    address = f"127.0.0.1:{free_port()}"
    return Device(metrics or declared(), address, state_dir, clock=clock, **options)


def stored(state_dir):
    with StateDir({}, state_dir, time.time).transaction(time.monotonic() + 60) as state:
        return state


def outbox(state_dir):
    return stored(state_dir).outbox
