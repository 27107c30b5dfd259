"""An app's own test, against the real server: `pytest examples/test_tally.py`"""

import pytest

from examples import tally
from hushgram_client import Reader
from hushgram_server import LocalServer


@pytest.fixture
def server():
    with LocalServer(tally.METRICS) as running:
        yield running


def test_a_user_who_runs_it_daily_reports_once_a_week(server, tmp_path):
    for _ in range(7):
        tally.main("words", __file__, server.device(state_dir=tmp_path))
        server.advance()

    with Reader(server.address) as reader:
        assert reader.span("unit").reports == 1
