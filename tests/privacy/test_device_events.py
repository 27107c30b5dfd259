"""An accountant who hears only the wire finds each turn of events in one report, a window apart.

The budgets are so large that a report names its event, and each event names its epoch.
"""

import random
from contextlib import suppress
from itertools import combinations

import pytest

from hushgram_client import Device
from hushgram_common.clock import ManualClock
from hushgram_common.fingerprint import fingerprint
from hushgram_common.v1.collector_pb2 import Receipt
from tests.privacy.test_device_ledger import Crash, fuse  # noqa: F401
from tests.support.devices import EXACT
from tests.support.metrics import HOUR, START, declared, table

HOURS = [str(hour) for hour in range(-10, 200)]
VERSIONS = [
    declared(hour=table(events=True, oracle="grr", labels=labels, window=window, **EXACT))["hour"]
    for labels, window in [(HOURS, 3), (HOURS[::-1], 3), (HOURS, 2), (HOURS, 1)]
]


def run(metrics, wiretap, state, now):
    device = Device(metrics, wiretap.address, state, clock=ManualClock(now), timeout=60)
    device.add("hour", (now - START) // HOUR)
    device.close()


def check_turns(uploads):
    """Return the version, the turn and the date of each report."""
    versions = {fingerprint(each): each for each in VERSIONS}
    distinct = {(each.id, each.fingerprint, each.epoch, each.payload) for each in uploads}
    assert len(distinct) == len({each.id for each in uploads}), "a retry drew new noise"
    reports = [
        (versions[mark], int(versions[mark].kind.bins[payload[0]]), epoch - START // HOUR)
        for _, mark, epoch, payload in distinct
    ]
    for (one, turn, _), (other, then, _) in combinations(reports, 2):
        assert abs(turn - then) >= max(one.window, other.window), "a window reaches two reports"
    return reports


@pytest.mark.parametrize("seed", range(3))
def test_no_crash_damage_clock_or_version_puts_a_window_in_two_reports(
    wiretap,
    fuse,  # noqa: F811
    tmp_path,
    seed,
):
    rng, metric, true_time, error = random.Random(seed), VERSIONS[0], START, 0
    for _ in range(200):
        true_time += rng.choice([0, 0, HOUR // 2, HOUR, HOUR, 2 * HOUR])
        metric = rng.choice(VERSIONS) if rng.random() < 0.1 else metric
        if rng.random() < 0.1:
            error = rng.choice([0, 0, rng.randint(-5 * HOUR, 5 * HOUR)])
        if rng.random() < 0.03 and not error and (tmp_path / "device.db").exists():
            true_time += 5 * HOUR * (true_time < START + 100 * HOUR)
            (tmp_path / "device.db").write_bytes(b"damaged")
        fuse[:] = rng.choices([None, "before", "after", "full"], [7, 1, 1, 1], k=2)
        (wiretap.answer,) = rng.choices([Receipt.ACCEPTED, Receipt.RETRY_LATER], [8, 1])
        with suppress(Crash):
            run({"hour": metric}, wiretap, tmp_path, min(true_time + error, START + 199 * HOUR))
    reports = check_turns(wiretap.take())
    assert len(reports) > 10
    assert all(turn <= date for _, turn, date in reports)


def test_the_accountant_notices_a_second_state(wiretap, tmp_path):
    for state in ("one", "other"):
        for now in (START, START + HOUR):
            run({"hour": VERSIONS[-1]}, wiretap, tmp_path / state, now)
    with pytest.raises(AssertionError, match="two reports"):
        check_turns(wiretap.take())


@pytest.mark.parametrize("seed", range(3))
def test_no_splits_take_their_group_past_its_cap(wiretap, fuse, tmp_path, seed):  # noqa: F811
    """The app drops and adds splits as it goes."""
    rng, cap = random.Random(seed), 12
    splits = {
        "hour": table("counts", by="os", epsilon=1.5),
        "dark": table("flag", by="os", epsilon=2, window=4, stride=2),
    }
    for hour in range(40):
        chosen = {name: each for name, each in splits.items() if rng.random() < 0.6}
        metrics = declared(os=table(epsilon=0.5, window=3, lifetime_epsilon=cap), **chosen)
        fuse[:] = rng.choices([None, "after"], [8, 1], k=2)
        with suppress(Crash):
            Device(
                metrics, wiretap.address, tmp_path, clock=ManualClock(START + hour * HOUR)
            ).close()
    costs = {"os": 0.5, "hour": 1.5, "dark": 1}
    assert cap / 2 < sum({u.id: costs[u.metric] for u in wiretap.take()}.values()) <= cap
