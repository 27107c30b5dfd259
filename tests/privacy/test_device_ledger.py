"""Whatever befalls a device, an accountant who hears only the wire finds no window overspent."""

import os
import random
import sqlite3
import subprocess
import sys
import time
from contextlib import suppress
from fractions import Fraction
from functools import partial
from itertools import combinations

import pytest

from hushgram_client import Device
from hushgram_common.clock import ManualClock
from hushgram_common.fingerprint import fingerprint
from hushgram_common.v1.collector_pb2 import Receipt
from tests.support.metrics import HOUR, START, declared, table

YEAR_2099 = 4_070_908_800
DEFINITIONS = [
    declared(browser=table(**keys))["browser"]
    for keys in (
        {"window": 4},
        {"window": 4, "stride": 1},
        {"window": 6, "stride": 2, "epsilon": 0.3},
        {"window": 4, "stride": 1, "labels": ["lynx"]},
        {"window": 4, "stride": 1, "oracle": "oue", "decoys": 0.5},
        {"window": 4, "labels": ["lynx"]},
        {"window": 3, "stride": 1, "epoch": "30m"},
        {"window": 2, "stride": 1, "epoch": "150m"},
        {"window": 1},
    )
]


def check_accounts(uploads):
    """Add up every window by brute force, with none of the ledger's code. Return the reports."""
    definitions = {fingerprint(metric): metric for metric in DEFINITIONS}
    distinct = {(each.id, each.fingerprint, each.epoch, each.payload) for each in uploads}
    assert len(distinct) == len({each.id for each in uploads}), "a retry drew new noise"
    reports = [(definitions[mark], epoch) for _, mark, epoch, _ in distinct]

    for metric, epoch in reports:
        seconds = metric.epochs.seconds
        for first in range(epoch - metric.window + 1, epoch + 1):
            spent = spent_between(reports, first * seconds, (first + metric.window) * seconds)
            assert spent <= Fraction(str(metric.epsilon)), "a window is overspent"
    # The publisher's lanes rest on this.
    for (metric, epoch), (other, then) in combinations(reports, 2):
        if shares_lanes(metric, other) and abs(epoch - then) < metric.window:
            assert epoch != then, "an epoch's noise was drawn twice"
            assert (epoch - then) % metric.stride == 0, "one window touches two lanes"
    return reports


def shares_lanes(*versions):
    return len({(each.epsilon, each.window, each.stride, each.epochs) for each in versions}) == 1


def spent_between(reports, start, end):
    return sum(
        Fraction(str(metric.epsilon)) * metric.stride / metric.window
        for metric, epoch in reports
        if start < (epoch + 1) * metric.epochs.seconds and epoch * metric.epochs.seconds < end
    )


def run_once(metric, address, state_dir, now):
    device = Device({"browser": metric}, address, state_dir, clock=ManualClock(now), timeout=60)
    return device.close()["browser"].status


def wander(rng, steps):
    """Yield a definition and a time for each run of a program with an unreliable clock."""
    metric, true_time, error = rng.choice(DEFINITIONS), START, 0
    for _ in range(steps):
        true_time += rng.choice([0, 0, 1, HOUR // 2, HOUR, HOUR])
        if rng.random() < 0.08:
            metric = rng.choice(DEFINITIONS)
        if rng.random() < 0.15:
            error = rng.choice([0, 0, 0, rng.randint(-8 * HOUR, 8 * HOUR), YEAR_2099 - START])
        yield metric, true_time + error


class Crash(BaseException):
    """Nothing catches it, and the open transaction is dropped, as when the process dies."""


@pytest.fixture
def fuse(monkeypatch):
    """A list of what the next commits meet: "before" or "after" for a crash, or "full"."""
    fates, connect = [], sqlite3.connect

    class Fused(sqlite3.Connection):
        def execute(self, sql, *parameters):
            fate = fates.pop(0) if sql == "COMMIT" and fates else None
            if fate == "full":
                raise sqlite3.OperationalError("database or disk is full")
            cursor = None if fate == "before" else super().execute(sql, *parameters)
            if fate:
                raise Crash
            return cursor

    monkeypatch.setattr(sqlite3, "connect", lambda *a, **k: connect(*a, **k, factory=Fused))
    return fates


@pytest.mark.parametrize("seed", range(6))
def test_no_crash_outage_clock_or_new_definition_overspends_a_window(wiretap, fuse, tmp_path, seed):
    rng = random.Random(seed)
    for metric, now in wander(rng, 250):
        fuse[:] = rng.choices([None, "before", "after", "full"], [7, 1, 1, 1], k=2)
        answers = [Receipt.ACCEPTED, Receipt.RETRY_LATER, Receipt.EPOCH_CLOSED]
        (wiretap.answer,) = rng.choices(answers, [8, 1, 1])
        with suppress(Crash):
            run_once(metric, wiretap.address, tmp_path, now)
    uploads = wiretap.take()
    assert len(uploads) > len(check_accounts(uploads)) > 5


@pytest.mark.parametrize("metric", DEFINITIONS[:3], ids=["one turn", "every epoch", "three turns"])
def test_no_damage_overspends_a_window_or_touches_a_second_lane(wiretap, tmp_path, metric):
    rng = random.Random(0)
    for hour in range(150):
        sent = run_once(metric, wiretap.address, tmp_path, START + hour * HOUR) == "sent"
        if sent and rng.random() < 0.5:
            for name in ["device.db", "spare.db"][: rng.randint(1, 2)]:
                (tmp_path / name).write_bytes(rng.randbytes(rng.choice([0, 100, 8192])))
            run_once(metric, wiretap.address, tmp_path, START + hour * HOUR)
    assert len(check_accounts(wiretap.take())) > 10


@pytest.mark.parametrize("seed", range(4))
def test_no_new_version_beside_damage_overspends_a_window(wiretap, tmp_path, seed):
    """The version often changes at the very moment when the ledger is lost."""
    rng, metric, now = random.Random(seed), DEFINITIONS[0], START
    for _ in range(300):
        sent = run_once(metric, wiretap.address, tmp_path, now) == "sent"
        now += rng.choice([0, HOUR // 2, HOUR, HOUR])
        if sent and rng.random() < 0.6:
            ledgers, spare = tmp_path / "device.db", tmp_path / "spare.db"
            rng.choice([ledgers.unlink, partial(ledgers.write_text, "x"), spare.unlink])()
        if rng.random() < (0.6 if sent else 0.05):
            metric = rng.choice(DEFINITIONS)
    assert len(check_accounts(wiretap.take())) > 10


def test_damage_found_under_a_clock_that_is_behind_refills_nothing(wiretap, tmp_path):
    """A power cut can damage the state and reset the clock, which the network then corrects."""
    metric, state, behind = DEFINITIONS[-1], tmp_path / "device.db", 1_000 * HOUR
    assert run_once(metric, wiretap.address, tmp_path, START + 60) == "sent"
    state.write_bytes(b"")
    os.utime(state, (time.time() + behind,) * 2)  # How it looks once the system's clock is reset.
    for now in (START + 120 - behind, START + 180):
        run_once(metric, wiretap.address, tmp_path, now)
    assert len(check_accounts(wiretap.take())) == 1


def race(address, state_dir):
    print("ready", flush=True)
    sys.stdin.read()
    for metric, now in wander(random.Random(0), 200):
        run_once(metric, address, state_dir, now)


def test_two_processes_on_one_state_share_one_budget(wiretap, tmp_path, pytestconfig):
    program = f"import sys, {__name__} as test; test.race(*sys.argv[1:])"
    command = [sys.executable, "-c", program, wiretap.address, tmp_path / "state"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "cwd": pytestconfig.rootpath}
    with subprocess.Popen(command, **pipes) as one, subprocess.Popen(command, **pipes) as other:
        assert one.stdout.readline().strip() == other.stdout.readline().strip() == b"ready"
        one.stdin.close()
        other.stdin.close()
    assert one.returncode == other.returncode == 0
    assert len(check_accounts(wiretap.take())) > 5


def test_the_accountant_notices_a_deleted_state(wiretap, tmp_path):
    for state_dir in ("one", "other"):
        run_once(DEFINITIONS[-1], wiretap.address, tmp_path / state_dir, START)
    with pytest.raises(AssertionError, match="overspent"):
        check_accounts(wiretap.take())
