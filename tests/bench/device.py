"""What a device costs its host: `python -m tests.bench.device`"""

import itertools
import os
import statistics
import subprocess
import sys
import tempfile
import time
import timeit
from pathlib import Path

from hushgram_client import Device
from hushgram_common.clock import ManualClock
from hushgram_server import LocalServer
from tests.bench.features_timers import command, seconds, show
from tests.support.listeners import Listener, silence
from tests.support.metrics import HOUR, START, declared, table, write_toml
from tests.support.processes import free_port
from tests.support.secured import Secured

PROGRAM = """import sys
from hushgram_client import Device
metrics, server, ca, token, state, expected = sys.argv[1:]
device = Device(metrics, server, state, ca=ca, token=token)
device.set("browser", "safari")
assert device.close()["browser"].status == expected"""


def calls(folder):
    with LocalServer(declared()) as server:
        one, file = server.device(), write_toml(folder / "m.toml", server.metrics)
        sets = timeit.timeit(lambda: one.set("browser", "safari"), number=10**5)
        show("Device.set", sets / 10**5)
        sending = []
        for _ in range(21):
            sending.append(seconds(one.flush, 1))
            server.advance()
        show("flush that sends", statistics.median(sending))
        one.flush()
        show("flush with nothing to send", seconds(one.flush, 21))
    with LocalServer(declared()) as server:
        report = ["report", file, "browser=safari", "--server", server.address, "--state-dir"]
        fresh = (folder / str(n) for n in itertools.count())
        show("report that sends", seconds(lambda: command(*report, next(fresh))()))
        show("report with nothing to send", seconds(command(*report, folder / "0")))


def events(folder):
    metrics = declared(
        browser=table(),
        battery=table("mean"),
        commands=table("counts"),
        startup=table("buckets", events=True),
    )
    one = Device(metrics, f"127.0.0.1:{free_port()}", folder)
    numbers = itertools.count(0.5)
    for name, call in {
        "Device.set of a label": lambda: one.set("browser", "safari"),
        "Device.add of a label": lambda: one.add("commands", "sync"),
        "Device.set of a number": lambda: one.set("battery", next(numbers)),
        "Device.add of a new number": lambda: one.add("startup", next(numbers)),
    }.items():
        show(name, min(timeit.repeat(call, timer=time.process_time, number=10**5)) / 10**5)
    show(
        "flush that writes events", seconds(lambda: (one.add("commands", "push"), one.flush()), 21)
    )
    one.close()


def cpu_seconds(*arguments):
    with subprocess.Popen([sys.executable, "-c", *arguments]) as process:
        _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    return usage.ru_utime + usage.ru_stime


def programs(folder):
    """Whole runs over TLS, each beside a program that only imports what any device would."""
    # An installed package has its bytecode. The medians drop the round that writes it.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    os.environ["PYTHONPYCACHEPREFIX"] = str(folder / "bytecode")
    with Secured(folder) as server:
        run = [PROGRAM, server.metrics, server.address, server.ca, server.token]
        rounds = [
            (
                cpu_seconds("import sqlite3, ssl, tomllib"),
                cpu_seconds(*run, folder / str(n), "sent"),
                cpu_seconds(*run, folder / str(n), "already reported"),
            )
            for n in range(31)
        ]
    bare, sends, idle = map(statistics.median, zip(*rounds, strict=True))
    show(f"CPU of a run that sends, {sends / bare:.2f} times a bare one", sends)
    show(f"CPU of a run with nothing to send, {idle / bare:.2f} times a bare one", idle)


def outages(folder):
    metrics = declared(browser=table(epoch="1d"))
    with Listener(silence) as silent:
        for name, address in {
            "silent": silent.address,
            "absent": f"127.0.0.1:{free_port()}",
        }.items():
            start = time.monotonic()
            for now in range(START, START + HOUR, HOUR // 100):
                Device(metrics, address, folder / name, clock=ManualClock(now)).close()
            show(f"100 runs in an hour, with the server {name}", time.monotonic() - start)


if __name__ == "__main__":
    for part in (calls, events, programs, outages):
        if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
            with tempfile.TemporaryDirectory() as name:
                part(Path(name))
