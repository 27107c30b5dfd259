"""What readers get while devices move from one version to another."""

import math

import numpy as np
import pytest

from hushgram_client import Reader
from hushgram_client.fleet import Gateway
from hushgram_server import LocalServer
from hushgram_server.publish import lane
from hushgram_server.publish.policy import Offer
from tests.support.metrics import EPOCH, START, declared, table
from tests.support.processes import hushgram
from tests.support.uploads import run_epochs

EXACT = {"epsilon": 20, "publish_epsilon": 500, "decoys": 0}
BEFORE, AFTER = {"last_epoch": EPOCH}, {"first_epoch": EPOCH + 1}
ROLLOUT = [(19, 1), (1, 19)]  # Twentieths of the fleet on the old version and on the new one.


@pytest.fixture
def deploy(tmp_path):
    def server_that_knows(old, new):
        with LocalServer(old, start=START, database=tmp_path / "db"):
            pass
        return LocalServer(new, start=START, database=tmp_path / "db")

    return server_that_knows


def send(server, metric, values, groups=None):
    encoded = [metric.kind.encode(value) for value in values]
    groups = groups and [metric.by.kind.encode(group) for group in groups]
    with Gateway(server.address) as gateway:
        gateway.send(metric, metric.epochs.at(server.clock()), encoded, groups=groups)


def test_a_new_label_is_no_clear_change_but_a_real_one_beside_it_is(deploy):
    old, new = (declared(m=table(labels=[*labels], **EXACT)) for labels in ("ab", "abc"))
    with deploy(old, new) as server, Reader(server.address) as reader:
        for parts, fleet in zip([*ROLLOUT, ROLLOUT[1]], ["aabbc", "aabbc", "aaabc"], strict=True):
            for metrics, part in zip((old, new), parts, strict=True):
                send(server, metrics["m"], fleet * 100 * part)
            server.advance()
        rollout = reader.compare("m", BEFORE, AFTER | {"last_epoch": EPOCH + 1})
        both = reader.compare("m", BEFORE, {"last": 1})
    assert rollout.change[2] == pytest.approx(0.18, abs=0.01)
    assert rollout.clear == ()
    assert "may only be because devices moved to a version with other labels" in rollout.sentence
    assert both.clear == ("a", "b")
    assert "; 2 more may have moved only because devices moved" in both.sentence


def test_a_higher_cap_is_no_clear_change(deploy):
    old, new = (declared(m=table("counts", max_events=cap, **EXACT)) for cap in (2, 8))
    with deploy(old, new) as server, Reader(server.address) as reader:
        for parts in ROLLOUT:
            for metrics, part in zip((old, new), parts, strict=True):
                send(server, metrics["m"], [{"sync": 4}] * 500 * part)
            server.advance()
        found = reader.compare("m", BEFORE, AFTER)
    assert found.low[0] > 1
    assert found.clear == ()


def test_a_group_that_an_old_version_lacks_may_hold_its_devices(deploy):
    old, new = (
        declared(m=table("mean", by="os", **EXACT), os=table(labels=labels, **EXACT))
        for labels in (["mac"], ["mac", "bsd"])
    )
    with deploy(old, new) as server, Reader(server.address) as reader:
        for metrics in (old, new):
            send(server, metrics["m"], [100] * 4_000, ["mac"] * 2_800 + ["bsd"] * 1_200)
            server.advance()
        early, late = reader.releases("m", group="bsd")
        span, found = reader.span("m", group="bsd"), reader.compare("m", BEFORE, AFTER, group="bsd")
        assert reader.metric("m").versions[0].lacks == ("bsd",)
        periods = ["--before", "..2026-01-05T01:00", "--after", "2026-01-05T01:00.."]
        options = ["--group", "bsd", "--server", server.address]
        printed = hushgram("compare", "m", *periods, *options).stdout
    assert early.devices_high == 4_000
    assert span.devices_low < 1_200 < span.devices_high
    assert late.devices_high < 1_500
    assert math.isnan(found.before[0])
    assert found.sentence.endswith("too few reports to tell whether anything changed.")
    assert printed.splitlines()[1].split(",")[1:4:2] == ["", ""]


def test_a_version_lists_only_a_few_of_the_labels_that_it_lacks(deploy):
    old, new = (declared(m=table(labels=list(map(str, range(n))))) for n in (5, 5_000))
    with deploy(old, new) as server, Reader(server.address) as reader:
        first, second = reader.metric("m").versions
    assert (first.lacks, first.lacking) == (tuple(map(str, range(5, 15))), 4_995)
    assert (second.lacks, second.lacking) == ((), 0)


def test_a_repeat_never_publishes_made_up_shares_for_a_version(deploy, monkeypatch):
    monkeypatch.setattr(lane, "make_offer", lambda terms, turn, free, *_: Offer(release=free))
    keys = {"window": 10, "stride": 1, **EXACT, "epsilon": 200}
    old, new = (declared(m=table(labels=[*labels], **keys)) for labels in ("ab", "abc"))
    with deploy(old, new) as server, Reader(server.address) as reader:
        for epoch in range(14):  # The old one first comes on a repeat, and then skips epochs.
            send(server, new["m"], "a" * 800)
            if epoch % 3 == 1:
                send(server, old["m"], "b" * 200)
            server.advance()
        releases = reader.releases("m")
    published = np.array([release.published[:2] for release in releases])
    assert [release.epoch - EPOCH for release in releases if release.status == "fresh"] == [0, 10]
    assert published[[1, 13]].ravel() == pytest.approx([1, 0, 0.8, 0.2], abs=0.01)


@pytest.mark.parametrize(("reports", "devices"), [(500, 500), (2, 1)])
def test_an_empty_epoch_lowers_the_number_of_devices_only_in_a_small_fleet(reports, devices):
    with LocalServer(declared(), start=START) as server, Reader(server.address) as reader:
        run_epochs(server, [], [0] * reports, [], [0] * reports)
        assert reader.span("browser").devices == devices
