"""`hushgram replay` through the command, mostly on the shipped flights."""

import io
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

from hushgram_client.fleet import Gateway
from hushgram_server.cli import main
from hushgram_server.lab import replay as replay_module
from tests.support.stats import fits_binomial, fits_variance

FLIGHTS = Path(__file__).parents[2] / "examples/data/flights.csv.gz"
SMALL = "t,x\n2024-01-01,a\n2024-01-01,b\n2024-01-04,a\n"
LAPLACE_VARIANCE = 2 * np.exp(-0.5) / (1 - np.exp(-0.5)) ** 2  # Epsilon 1, sensitivity 2.


@pytest.fixture(scope="module")
def flights():
    frame = pd.read_csv(FLIGHTS, parse_dates=["dep_time"])
    return frame.assign(week=frame.dep_time.dt.to_period("W-SUN"))


@pytest.fixture
def run(tmp_path):
    def run_command(events, options):
        if isinstance(events, str):
            (tmp_path / "events.csv").write_text(events, "utf-8")
            events, options = tmp_path / "events.csv", f"--time t --value x --epoch 1d {options}"
        else:
            options = f"--time dep_time --epoch 1w {options}"
        arguments = ["replay", str(events), "--epsilon", "2", "--out", str(tmp_path / "out.csv")]
        return CliRunner().invoke(main, arguments + options.split(), catch_exceptions=False)

    return run_command


@pytest.fixture
def replay(run, tmp_path):
    """Return what the command printed, and the table that it wrote."""

    def replay_file(events, options=""):
        result = run(events, options)
        assert result.exit_code == 0, result.output
        text = io.StringIO((tmp_path / "out.csv").read_text("utf-8"))
        return result.stdout, pd.read_csv(text, keep_default_na=False, na_values=[""])

    return replay_file


def by_bin(table, column):
    return table.pivot(index="epoch", columns="bin", values=column)[table.bin.unique()]


def printed(output, words):
    return float(re.search(rf"{words} ([\d.]+\d|\d)", output)[1])


def grr_deviations(table, epsilon=2, stride=1):
    """Theory, written out again: the oracle's noise, the sample's and the publisher's."""
    bins, share, reports = table.bin.nunique(), table.truth, table.reports
    q = 1 / (np.exp(epsilon) + bins - 1)
    p = q * np.exp(epsilon)
    oracle = (share * p * (1 - p) + (1 - share) * q * (1 - q)) / (p - q) ** 2
    sample = (1 - 1 / stride) * share * (1 - share)
    return np.sqrt((oracle + sample) / reports + LAPLACE_VARIANCE / (reports * (p - q)) ** 2)


def assert_errors_are_theorys(output, table, stride=1):
    errors, deviations = table.published - table.truth, grr_deviations(table, stride=stride)
    # Grouping ties the errors of a few bins together.
    freedom = len(table) // 2
    assert fits_variance(errors, deviations, freedom)
    assert not fits_variance(errors, 2.5 * deviations, freedom)
    theory, published = (100 * np.sqrt(np.mean(x**2)) for x in (deviations, errors))
    assert printed(output, "theory gives") == pytest.approx(theory, rel=0.01)
    assert printed(output, "published one is off by") == pytest.approx(published, rel=0.01)


def test_every_flight_is_counted_once_with_the_error_of_theory(replay, flights, tmp_path):
    output, table = replay(FLIGHTS, f"--value carrier --html {tmp_path / 'page.html'}")
    truth = pd.crosstab(flights.week, flights.carrier, normalize="index")
    assert "Read 69,369 rows and left out none." in output
    assert "Sent 69,369 reports at epsilon 2 (grr) in 32 epochs of 1w." in output
    assert re.search(r"B6 .* 37\.8%\n", output)
    assert table.start[0] == "2013-01-07T00:00:00Z"
    assert by_bin(table, "reports").B6.tolist() == flights.groupby("week").size().tolist()
    assert np.allclose(by_bin(table, "truth")[truth.columns], truth)
    assert_errors_are_theorys(output, table)
    assert "Sent 69,369 reports" in (tmp_path / "page.html").read_text("utf-8")


def test_buckets_hold_their_lower_edge_and_empty_cells_have_their_own(replay, flights):
    output, table = replay(FLIGHTS, "--value dep_delay --edges -10,-5,-2,0,5,15,30,60,120")
    edges = [-np.inf, -5, -2, 0, 5, 15, 30, 60, np.inf]
    buckets = pd.cut(flights.dep_delay, edges, right=False, labels=False).fillna(len(edges))
    assert np.allclose(by_bin(table, "truth"), pd.crosstab(flights.week, buckets, normalize=0))
    assert_errors_are_theorys(output, table)


def test_a_mean_is_in_its_own_units_and_leaves_out_rows_without_a_number(replay, flights):
    output, table = replay(FLIGHTS, "--value dep_delay --mean -10,50 --epoch 1d")
    flown = flights.dropna(subset="dep_delay")
    days, scaled = flown.dep_time.dt.date, (flown.dep_delay.clip(-10, 50) + 10) / 60
    assert "left out 1,484 without a number" in output
    assert np.allclose(table.truth, scaled.groupby(days).mean() * 60 - 10)
    gain = np.tanh(1)  # p - q
    ones = (1 - gain) / 2 + gain * scaled
    tally = (ones * (1 - ones)).groupby(days).sum().to_numpy() + 2 * np.e / (np.e - 1) ** 2
    deviations = 60 * np.sqrt(tally) / (gain * table.reports)
    assert fits_variance(table.published - table.truth, deviations)
    assert not fits_variance(table.published - table.truth, 2.5 * deviations)
    theory = np.sqrt(np.mean(deviations**2))
    assert printed(output, "theory gives") == pytest.approx(theory, rel=0.01)


def test_the_truth_is_of_all_aircraft_that_ran_though_few_report(replay, flights):
    output, table = replay(FLIGHTS, "--value carrier --device tailnum --window 4")
    ran = flights.dropna(subset="tailnum").drop_duplicates(["week", "tailnum"], keep="last")
    truth = pd.crosstab(ran.week, ran.carrier, normalize="index")
    assert "left out 766 without a device" in output
    assert np.allclose(by_bin(table, "truth")[truth.columns], truth)
    reports, aircraft = by_bin(table, "reports").B6, ran.groupby("week").size().to_numpy()
    assert fits_binomial(reports, aircraft, 1 / 4)
    assert not fits_binomial(reports, aircraft, 1 / 2)
    assert_errors_are_theorys(output, table, stride=4)


def test_a_device_reports_once_in_each_window_and_always_in_the_same_turn(replay):
    rows = (f"2024-01-{day:02},a,{n}" for day in range(1, 13) for n in range(200) for _ in "12")
    _, table = replay("t,x,id\n" + "\n".join(rows), "--device id --window 4")
    windows = by_bin(table, "reports").a.to_numpy().reshape(3, 4)
    assert windows[0].sum() == 200
    assert (windows == windows[0]).all()


def test_the_labels_other_and_none_are_not_empty_cells(replay):
    cells = ["none"] * 400 + ["other"] * 300 + [""] * 200 + ["=1+1"] * 100
    _, table = replay("t,x\n" + "\n".join(f"2024-01-01,{cell}" for cell in cells), "--epsilon 50")
    truth = {"'=1+1": 0.1, '"none"': 0.4, "other": 0.3, "none": 0.2}
    assert dict(zip(table.bin, table.truth, strict=True)) == truth
    # Only the publisher's noise is left, and this is a tail of 1e-11 for it.
    assert np.allclose(table.published, table.truth, atol=0.052)


def test_rows_that_are_not_events_are_accounted_for(replay):
    output, _ = replay(f"Our export\n2024-01-02,c\n{SMALL},a\n")
    assert "Read 4 rows and left out 1 without a time. Took 2 rows above the header" in output


def test_a_file_whose_only_label_is_other_runs(replay):
    _, table = replay("t,x\n2024-01-01,other\n")
    assert dict(zip(table.bin, table.truth, strict=True)) == {'"other"': 1, "other": 0, "none": 0}


@pytest.mark.parametrize("year", ["2024", "1850", "2300"])
def test_an_epoch_without_rows_is_empty_and_has_no_truth(replay, year):
    output, table = replay(SMALL.replace("2024", year))
    assert "in 4 epochs of 1d, 2 empty" in output
    assert by_bin(table, "status").a.tolist() == ["fresh", "empty", "empty", "fresh"]
    assert by_bin(table, "truth").a.fillna(-1).tolist() == [0.5, -1, -1, 1]


def test_a_replay_in_which_no_device_has_its_turn_says_so(run, monkeypatch):
    monkeypatch.setattr(replay_module, "draw_phases", lambda devices, _: np.zeros(devices, int))
    assert "no device ran in its turn" in run(SMALL, "--device x --window 100").stderr


def test_a_lost_report_fails_the_run(run, monkeypatch):
    def send_one_of_each(gateway, metric, epochs, timeout, send=Gateway.send_epochs):
        return send(gateway, metric, [(epoch, values[:1]) for epoch, values in epochs], timeout)

    monkeypatch.setattr(Gateway, "send_epochs", send_one_of_each)
    result = run(SMALL, "")
    assert result.exit_code == 1
    assert "3 reports were sent and 2 were released" in result.stderr


def test_numbers_taken_as_labels_get_a_hint(run):
    for prefix, hinted in [("", True), ("v", False)]:
        rows = "".join(f"2024-01-01,{prefix}{number}\n" for number in range(40))
        assert ("--edges or --mean" in run(f"t,x\n{rows}", "").stdout) == hinted


def test_too_many_cells_are_refused(run):
    rows = (f"{2000 + 20 * (number % 2)}-01-01,{number}" for number in range(1_000))
    assert "over the limit of 5,000,000 cells" in run("t,x\n" + "\n".join(rows), "").stderr


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--window 4", "needs --device"),
        ("--edges 1,2 --mean 1,2", "give one of them"),
        ("--edges 1;2", "not a list of numbers"),
        ("--edges 2,1", "rising order"),
        ("--mean 1", "two ends"),
        ("--epsilon nan", "epsilon: must be"),
        ("--epoch month", "not a length of time"),
        ("--out {}/absent/out.csv", "there is no folder"),
        ("--html {}", "this is a folder"),
        ("--html {}/out.csv", "already reads or writes it"),
        ("--out {}/events.csv", "already reads or writes it"),
    ],
)
def test_a_wrong_option_fails_in_one_line_before_any_work(run, tmp_path, options, message):
    (tmp_path / "out.csv").write_text("kept")
    result = run(SMALL, options.format(tmp_path))
    assert result.exit_code == 1
    assert re.fullmatch(f"Error: .*{message}.*\n", result.output)
    assert (tmp_path / "out.csv").read_text() == "kept"
    assert (tmp_path / "events.csv").read_text() == SMALL
