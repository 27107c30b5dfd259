"""The recipes, run as written on a small fleet."""

import csv
import io
import re
import shlex
import sys
from pathlib import Path

import pytest

from hushgram_client import Reader
from hushgram_server import LocalServer
from tests.support.metrics import START
from tests.support.processes import hushgram

PAGE = (Path(__file__).parents[2] / "docs/recipes.md").read_text()
DEVICES = 15


def code(language):
    return re.findall(rf"^```{language}\n(.*?)^```$", PAGE, re.MULTILINE | re.DOTALL)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """Each device runs weekly. The noise is turned down, so that so few give clear answers."""
    folder = tmp_path_factory.mktemp("recipes")
    quiet = "epsilon = 25\npublish_epsilon = 500\ndecoys = 0\nwindow = 1"
    tables = re.sub(r"epsilon = .*\nwindow = 4", quiet, "".join(code("toml")))
    (folder / "metrics.toml").write_text(f'app = "example"\n{tables}')
    with LocalServer(folder / "metrics.toml", start=START) as running:
        for _ in range(4):
            for number in range(DEVICES):
                with running.device(state_dir=folder / str(number)) as device:
                    names = {"device": device, "sys": sys, "error": KeyError()}
                    exec("".join(code("py")[1:]), names)
            running.advance()
        yield running


def test_the_page_opens_a_device_on_its_own_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("DO_NOT_TRACK", "1")
    Path("metrics.toml").write_text('app = "example"\n' + "".join(code("toml")))
    names = {"sys": sys, "error": KeyError()}
    exec("from hushgram_client import Device\n" + "".join(code("py")), names)
    assert {outcome.status for outcome in names["device"].close().values()} == {"disabled"}


@pytest.mark.parametrize("line", "".join(code("console")).splitlines())
def test_each_query_gives_a_table(server, line):
    result = hushgram(*shlex.split(line)[2:], "--server", server.address)
    assert result.returncode == 0, result.stderr
    assert len(list(csv.reader(io.StringIO(result.stdout)))) > 1


def test_the_answers_are_what_the_apps_lines_recorded(server):
    with Reader(server.address) as reader:
        assert reader.span("app_version").devices == DEVICES
        assert reader.span("app_version").shares["2.3"] > 0.9
        assert reader.span("crashed").shares["true"] > 0.9
        assert reader.span("exception", strings=["KeyError"]).estimate[0] > 0.15
        plugins = reader.span("plugins").shares
        assert plugins["git"] + plugins["docs"] > 0.3 > plugins["lint"]
        assert 100 < reader.quantiles("latency", [0.5], group=sys.platform)[0].estimate < 300
