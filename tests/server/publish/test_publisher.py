"""`Publisher` as a curator calls it."""

import math
import pickle
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction

import numpy as np
import pytest

from hushgram_server import Publisher


@pytest.mark.parametrize("epsilon", [0, -1, math.nan, math.inf, 1e-300, "1", None, True])
def test_a_budget_that_is_no_positive_number_is_refused(epsilon):
    with pytest.raises(ValueError, match="epsilon must be a number from"):
        Publisher(size=4, epsilon=epsilon, window=5)


@pytest.mark.parametrize("name", ["size", "window"])
@pytest.mark.parametrize("value", [0, -3, 2.5, 10**9, "4", None, True])
def test_a_size_or_window_that_is_no_whole_number_in_range_is_refused(name, value):
    with pytest.raises(ValueError, match=f"{name} must be a whole number"):
        Publisher(**{"size": 4, "epsilon": 1.0, "window": 5, name: value})


def test_a_window_too_long_for_its_budget_is_refused():
    with pytest.raises(ValueError, match="raise epsilon or shorten the window"):
        Publisher(size=4, epsilon=0.01, window=1_000)


@pytest.mark.parametrize(
    ("counts", "message"),
    [
        *((c, "flat list of 2 numbers") for c in (771, [771], [[771, 1]], [771, [1]], None)),
        *((c, "flat list of 2 numbers") for c in (["771", "1"], [771, None], {771: 1, 2: 3})),
        *((c, "whole numbers") for c in ([771, -1], [771, 0.5], [771, math.nan])),
        *((c, "add up to") for c in ([771, math.inf], [2**62, 2**62], [1e308, 1e308])),
    ],
)
def test_bad_counts_are_refused_unquoted_and_change_nothing(counts, message):
    publisher = Publisher(size=2, epsilon=1.0, window=5)
    before = pickle.dumps(publisher)
    with pytest.raises(ValueError, match=message) as refusal:
        publisher.publish(counts)
    assert "771" not in str(refusal.value)
    assert refusal.value.__context__ is None
    assert pickle.dumps(publisher) == before


@pytest.mark.parametrize("counts", [(200, 100), [200.0, 100.0], np.array([200, 100], np.uint8)])
def test_counts_may_be_of_any_numeric_type(counts):
    publisher = Publisher(np.int64(2), np.float32(500), np.int8(1))
    assert publisher.publish(counts).counts == pytest.approx([200, 100])


def test_an_epoch_with_no_people_is_free_but_takes_its_place_in_the_window():
    publisher = Publisher(size=2, epsilon=1.0, window=4)
    for _ in range(4):
        publisher.publish([10**6, 10**6])
    empty = publisher.publish([0, 0])
    assert (empty.counts.tolist(), empty.epsilon_spent, empty.repeated) == ([0, 0], 0, True)
    assert publisher.publish([10**6, 10**6]).epsilon_spent >= Fraction(1, 4)


def test_changing_a_release_changes_no_later_one():
    publisher = Publisher(size=2, epsilon=100.0, window=10)
    for _ in range(40):
        release = publisher.publish([700_000, 300_000])
        assert release.counts == pytest.approx([700_000, 300_000], abs=100)
        release.counts[:] = 0
        if release.measurement:
            release.measurement.shares[:] = 0


def test_threads_share_one_budget():
    publisher = Publisher(size=2, epsilon=1.0, window=200)
    with ThreadPoolExecutor(8) as pool:
        releases = list(pool.map(publisher.publish, [[50_000, 50_000]] * 200))
    assert sum(release.epsilon_spent for release in releases) == 1
