from dataclasses import replace
from types import SimpleNamespace

import pytest

from hushgram_common.comparisons import Comparison
from hushgram_server.web.changes import chance, lately
from tests.support.metrics import HOUR


@pytest.mark.parametrize(
    ("seconds", "history", "epochs"),
    [(HOUR, 8760, 168), (HOUR, 100, 24), (HOUR, 5, 2), (24 * HOUR, 30, 7), (168 * HOUR, 52, 4)],
)
def test_lately_is_a_whole_week_or_day_where_the_history_holds_two(seconds, history, epochs):
    metric = SimpleNamespace(
        epoch_seconds=seconds, first_epoch=1, last_epoch=history, bins="ab", groups=()
    )
    assert lately(metric) == epochs


def test_the_chance_of_a_clear_change_is_that_of_its_deviations():
    numbers = {"before": (0,), "after": (3,), "change": (3,), "low": (1.04,), "high": (4.96,)}
    found = Comparison("m", "", None, None, ("mean",), **numbers, of_quantiles=False)
    assert chance(replace(found, clear=("mean",))) == pytest.approx(0.0027, rel=0.01)
    assert chance(found) == 1
