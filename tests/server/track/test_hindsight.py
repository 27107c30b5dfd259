"""Later releases revise earlier estimates."""

from dataclasses import replace

import numpy as np
import pytest

from hushgram_server.lab.evaluate import Setting
from hushgram_server.lab.scoring import Errors
from hushgram_server.track import constants
from hushgram_server.track.hindsight import revise, stretch_of
from tests.support.publishing import zipf
from tests.support.tracking import all_inside, column, in_hindsight, mixtures, run, track

FLEET = Setting(50_000, 2, 7)


def walk(step, epochs=120, bins=8):
    rows = zipf(bins) * np.exp(np.random.default_rng(0).normal(0, step, (epochs, bins)).cumsum(0))
    return rows / rows.sum(1, keepdims=True)


def with_gaps(rows):
    return rows * (np.arange(len(rows)) % 5 < 3)[:, None]


@pytest.mark.parametrize(
    ("rows", "setting", "gain"),
    [
        (walk(0.01), FLEET, 1.2),
        (walk(0.3), FLEET, 1.0),
        (walk(0), replace(FLEET, turnover=0, decoys=0, epsilon=6), 1.5),
        (with_gaps(walk(0.02)), FLEET, 1.1),
        (walk(0.01), Setting(2_000, 1, 20, trusted=True), 1.15),
        (walk(0, epochs=4, bins=300), replace(FLEET, devices=5_000), 1.0),
    ],
    ids=["slow", "fast", "still", "gaps", "repeats", "many bins"],
)
def test_it_lowers_the_error_and_keeps_the_intervals_honest(rows, setting, gain):
    live, revised = (run(rows, setting, hindsight=hindsight) for hindsight in (False, True))
    assert Errors(live).estimate > gain * Errors(revised).estimate
    assert Errors(revised).covered > 0.92
    assert [r.published for r in revised] == [r.published for r in live]
    assert column(revised, "estimate").sum(1) == pytest.approx(1)


def test_a_jump_does_not_smear_into_the_past():
    rows = np.repeat([[0.5, 0.3, 0.2], [0.2, 0.6, 0.2]], 40, axis=0)
    revised = run(rows, replace(FLEET, turnover=1), hindsight=True)
    assert np.abs(column(revised, "estimate") - rows)[35:45].max() < 0.025


def test_stretches_join_up(monkeypatch):
    rows = walk(0.01, epochs=96)
    whole, live = (Errors(run(rows, FLEET, hindsight=each)).estimate for each in (True, False))
    monkeypatch.setattr(constants, "LONGEST_STRETCH", 32)
    joined = run(rows, FLEET, hindsight=True)
    assert [release.epoch for release in joined] == list(range(96))
    assert Errors(joined).estimate < (whole + live) / 2


def test_the_newest_estimate_and_those_without_a_trail_stay():
    rows = walk(0.01, epochs=20)
    _, measured = mixtures(rows, FLEET, seed=0)
    live = [replace(each, trail=None) if t < 5 else each for t, each in enumerate(track(measured))]
    revised = in_hindsight(measured[0].bins, live)
    assert [new is old for new, old in zip(revised, live, strict=True)] == [1] * 5 + [0] * 14 + [1]
    assert all_inside(revised, rows) > 0.92


def test_releases_with_other_labels_do_not_revise_each_other():
    short, long = (mixtures(walk(0, epochs=3, bins=bins), FLEET, seed=0)[1] for bins in (3, 4))
    known = [(run[0].bins, estimate) for run in (short, long) for estimate in track(run)]
    revised = revise(stretch_of(0, 4), dict(enumerate(known)))
    assert [revised[t] is known[t][1] for t in range(6)] == [0, 0, 1, 0, 0, 1]
