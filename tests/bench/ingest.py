"""The server's ingest rates beside their limits, in one run: `python -m tests.bench.ingest`.

Linux only. With one worker, the server has the first core and the senders have the second.
"""

import asyncio
import os
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import grpc
import numpy as np

from hushgram_common.limits import MAX_PAYLOAD_BYTES
from hushgram_common.v1.collector_pb2 import Receipt
from tests.bench.peers import fastest_peer_tally_rate
from tests.bench.senders import send_small
from tests.support.metrics import declared, table, write_toml
from tests.support.processes import HUSHGRAM, Postgres, Served, free_port
from tests.support.uploads import upload

METRICS = declared(m=table(labels=list(map(str, range(62))), epsilon=1, epoch="1000w"))
METRIC = METRICS["m"]
EPOCH = METRIC.epochs.at(time.time())
STREAMS, ROUNDS = 200, 5
FIRST_CORE = ["taskset", "--cpu-list", "0"]


def uploads(count, reports):
    """Serialized beforehand, so that the senders cost as little as they can."""
    one = upload(METRIC, EPOCH, np.arange(reports) % 64)
    found = []
    for _ in range(count):
        one.id = os.urandom(16)
        found.append(one.SerializeToString())
    return found


async def send_large(address, messages, streams):
    """Each stream has its own connection, and waits for a receipt before its next upload."""

    async def stream(own):
        options = [("grpc.use_local_subchannel_pool", 1), ("grpc.enable_http_proxy", 0)]
        async with grpc.aio.insecure_channel(address, options) as channel:
            call = channel.stream_stream("/hushgram.v1.Collector/UploadReports")()
            for message in own:
                await call.write(message)
                assert Receipt.FromString(await call.read()).status == Receipt.ACCEPTED
            await call.done_writing()

    await asyncio.gather(*(stream(messages[n::streams]) for n in range(streams)))


def cpu_seconds(pid):
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def measure(server, count, reports=1, streams=STREAMS):
    """Return reports a second, by the wall clock and by the server's own processor time."""
    messages = uploads(count, reports)
    cpu, wall = cpu_seconds(server.process.pid), time.perf_counter()
    if reports == 1:
        send_small(server.address, messages, streams)
    else:
        asyncio.run(send_large(server.address, messages, streams))
    wall, cpu = time.perf_counter() - wall, cpu_seconds(server.process.pid) - cpu
    return count * reports / wall, count * reports / max(cpu, 0.01)


def medians(rounds):
    return [statistics.median(column) for column in zip(*rounds, strict=True)]


class Idle:
    def __enter__(self):
        self.address = f"127.0.0.1:{free_port()}"
        command = [*FIRST_CORE, sys.executable, "-m", "tests.bench.idle_server", self.address]
        self.process = subprocess.Popen(command, stdout=subprocess.PIPE)
        self.process.stdout.readline()
        return self

    def __exit__(self, *exception):
        self.process.kill()
        self.process.wait()


@contextmanager
def hushgram(*options, **how):
    with tempfile.TemporaryDirectory() as folder:
        metrics = write_toml(Path(folder, "m.toml"), METRICS)
        with Served(metrics, *options, **how) as served:
            yield served


def peak_megabytes(pid):
    return int(Path(f"/proc/{pid}/status").read_text().partition("VmHWM:")[2].split()[0]) / 1024


def against_the_limits():
    with Idle() as idle, hushgram(launcher=FIRST_CORE + HUSHGRAM) as ours:
        for count, streams in [(30_000, 1_000), (30_000, STREAMS), (10_000, 20)]:
            rounds = [
                (*measure(ours, count, 1, streams), *measure(idle, count, 1, streams))
                for _ in range(ROUNDS)
            ]
            wall, cpu, idle_wall, idle_cpu = medians(rounds)
            print(
                f"single reports, {streams} streams: {wall:,.0f}/s, {wall / idle_wall:.0%} of "
                f"the idle server's {idle_wall:,.0f}/s; by processor time, {cpu / idle_cpu:.0%}"
            )
        batch = MAX_PAYLOAD_BYTES // METRIC.oracle.report_bytes
        wall, _ = medians(measure(ours, 200, batch, 8) for _ in range(ROUNDS))
    peer = fastest_peer_tally_rate("auto", 64, 1)
    print(f"batches: {wall:,.0f} reports/s, {wall / peer:.1f} times the peer's {peer:,.0f}/s")


def memory():
    for title, count, reports in [("single", 20_000, 1), ("batched", 1_000, 10_000)]:
        with hushgram() as ours:
            measure(ours, count, reports, 50)
            before = peak_megabytes(ours.process.pid)
            measure(ours, 9 * count, reports, 50)
            after = peak_megabytes(ours.process.pid)
        print(f"{count * reports:,} {title} reports: {before:.0f} MB; ten times: {after:.0f} MB")


def workers():
    with Postgres() as postgres:
        for store in ("SQLite", "PostgreSQL"):
            for count in (1, 2):
                options = [] if store == "SQLite" else ["--database", postgres.empty_database()]
                with hushgram(*options, workers=count) as ours:
                    wall, _ = medians(measure(ours, 15_000) for _ in range(3))
                print(f"{store}, {count} worker(s), sharing all cores: {wall:,.0f} uploads/s")


if __name__ == "__main__":
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {1})
    against_the_limits()
    os.sched_setaffinity(0, cores)
    memory()
    workers()
