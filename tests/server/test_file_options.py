"""The options of `evaluate` and `replay` reach what they name, and the output tells of them."""

import re

import pytest
from click.testing import CliRunner

from hushgram_server.cli import main

STREAM = 'date,a,"b, c",Total,note\n' + "".join(
    f"2024-03-{day},{500 + day**2},300,{800 + day**2},caf\xe9\n" for day in range(10, 30)
)
EVALUATE = ["--devices", "5000", "--epsilon", "2", "--window", "2", "--seed", "1"]
REPLAY = ["--time", "date", "--value", "note", "--epoch", "1w", "--epsilon", "2"]


@pytest.fixture
def run(tmp_path):
    def invoke(command, *options, content=STREAM):
        (tmp_path / "f.csv").write_text(content, "windows-1252")
        usual = EVALUATE if command == "evaluate" else REPLAY
        arguments = [command, str(tmp_path / "f.csv"), *usual, "--encoding", "cp1252", *options]
        return CliRunner().invoke(main, arguments, catch_exceptions=False).output

    return invoke


def test_evaluate_names_the_bins_and_what_it_left_out(run):
    output = run("evaluate")
    assert "The bins are 'a', 'b, c'. The epochs come from 'date'." in output
    assert "Left out 'Total' (totals); 'note' (text)" in output
    assert "The bins are 'b, c', 'Total'." in run("evaluate", "--columns", 'total, "b, c"')
    assert "come from the order of the rows" in run("evaluate", "--ignore", "date")


def test_evaluate_points_at_a_bin_that_dwarfs_the_rest(run):
    content = "x,a,b\n90210,5,2\n10001,3,4"
    assert "Check the bins 'x' (over 99% of all counts)" in run("evaluate", content=content)
    assert "Check" not in run("evaluate", "--ignore", "x", content=content)


@pytest.mark.parametrize(
    ("command", "figure"), [("evaluate", "published one is off by"), ("replay", "theory gives")]
)
def test_decoys_add_to_the_error(run, command, figure):
    def error(decoys):
        output = run(command, "--decoys", decoys).replace(",", "")
        return float(re.search(rf"{figure} ([\d.]*\d)", output)[1])

    assert error("0.8") > 2 * error("0")
    assert re.fullmatch(r"Error: .*decoys.*\n", run(command, "--decoys", "1"))


def test_turnover_reaches_the_fleet(run):
    lasting, fresh = (run("evaluate", "--turnover", part).splitlines() for part in "01")
    assert lasting[-2] != fresh[-2]
