"""The parsed copy of `metrics.toml` saves time, and changes nothing else."""

import tomllib

import pytest

from hushgram_client import Device
from hushgram_common.clock import ManualClock
from tests.support.devices import EXACT, heard
from tests.support.metrics import EPOCH, HOUR, START, declared, table, write_toml


@pytest.fixture
def parses(monkeypatch):
    texts, loads = [], tomllib.loads
    monkeypatch.setattr(tomllib, "loads", lambda text: texts.append(text) or loads(text))
    return texts


def run(wiretap, folder, hour, metrics, **options):
    file, clock = write_toml(folder / "m.toml", metrics), ManualClock(START + hour * HOUR)
    Device(file, wiretap.address, clock=clock, values={"browser": "é"}, **options).close()
    return heard(wiretap, metrics["browser"])


@pytest.mark.parametrize("own_folder", [False, True])
def test_a_file_is_parsed_once_for_each_edit(wiretap, tmp_path, parses, own_folder):
    options = {"state_dir": tmp_path / "own" if own_folder else None, "timeout": 60}
    for hour, label in enumerate("ééèèé"):
        metrics = declared(browser=table(labels=[label], **EXACT))
        expected = "é" if label == "é" else "other"
        assert run(wiretap, tmp_path, hour, metrics, **options) == [(EPOCH + hour, expected)]
    assert len(parses) == 3


@pytest.mark.parametrize("damage", [lambda kept: kept[:-9], bytes.upper])
def test_a_damaged_copy_is_replaced(wiretap, tmp_path, parses, damage):
    metrics, copy = declared(browser=table(labels=["é"], **EXACT)), tmp_path / "metrics.cache"
    for hour in range(3):
        assert run(wiretap, tmp_path, hour, metrics, state_dir=tmp_path, timeout=60)
        if hour == 0:
            copy.write_bytes(damage(copy.read_bytes()))
    assert len(parses) == 2


@pytest.mark.parametrize("enabled", [False, True])
def test_a_device_that_is_turned_off_writes_no_copy(wiretap, tmp_path, monkeypatch, enabled):
    monkeypatch.setenv("DO_NOT_TRACK", "1" if enabled else "")
    run(wiretap, tmp_path, 0, declared(), state_dir=tmp_path, enabled=enabled)
    assert [path.name for path in tmp_path.iterdir()] == ["m.toml"]


def test_no_copy_is_written_after_an_opt_out(wiretap, tmp_path):
    Device(declared(), state_dir=tmp_path, enabled=False).controls.opt_out()
    run(wiretap, tmp_path, 0, declared(), state_dir=tmp_path)
    assert not (tmp_path / "metrics.cache").exists()
