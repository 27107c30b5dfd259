from types import SimpleNamespace

import pytest

from hushgram_server.web.changes import lately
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
