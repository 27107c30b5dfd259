"""After an epoch closes, SQLite's files hold none of its reports, tallies or ids."""

import random
from pathlib import Path

import pytest

from hushgram_server import LocalServer
from hushgram_server.store.sqlite import Sqlite
from tests.support.metrics import HOUR, START, declared, table
from tests.support.uploads import send, upload

PIECE = 48  # Bins. No file holds this many bits of a report by chance.


def wide(bins, epoch):
    return table(labels=[str(n) for n in range(bins - 2)], oracle="oue", epsilon=0.1, epoch=epoch)


def made_up(metric, rng):
    """A seeded upload, since where its rows land in the file depends on its id."""
    payload = rng.getrandbits(metric.kind.size).to_bytes(metric.oracle.report_bytes, "little")
    return upload(metric, metric.epochs.at(START), id=rng.randbytes(16), payload=payload)


def traces(metric, uploads):
    """Return the ids, and pieces of each state that the tally went through."""
    found, tally = [], 0
    for each in uploads:
        tally = tally + metric.oracle.tally(each.payload, 1)
        pieces = tally[:PIECE], tally[-PIECE:]
        found += [each.id, *(piece.astype("<i8").tobytes() for piece in pieces)]
    return found


def findable(folder, wanted):
    content = b"".join(path.read_bytes() for path in Path(folder).iterdir())
    return sum(trace in content for trace in wanted)


def close_twenty_reports(folder):
    """Return how many traces of them there are, and how many are found before and after."""
    metric, rng = declared(wide=wide(64, "1h"))["wide"], random.Random(0)
    uploads = [made_up(metric, rng) for _ in range(20)]
    with LocalServer({"wide": metric}, start=START, database=folder / "server.db") as server:
        assert [send(server.address, each) for each in uploads] == [["ACCEPTED"]] * 20
        wanted = traces(metric, uploads)
        before = findable(folder, wanted)
        server.advance()
        return len(wanted), before, findable(folder, wanted)


def test_every_report_can_be_read_before_closing_and_none_after(tmp_path):
    assert close_twenty_reports(tmp_path) == (60, 60, 0)


def test_without_the_scrub_reports_could_still_be_read(tmp_path, monkeypatch):
    monkeypatch.setattr(Sqlite, "scrub", lambda _: True)
    assert close_twenty_reports(tmp_path) == (60, 60, 60)


# When SQLite moves rows between pages it can leave copies behind, even with `secure_delete`.
# Under the seeds below, SQLite 3.40 does so if closing merely deletes the rows.


def test_no_tally_lingers_in_a_page_that_open_epochs_still_use(tmp_path):
    rng = random.Random(39)
    tables = {f"m{n}": wide(rng.randint(PIECE, 90), rng.choice(["1h", "1d"])) for n in range(80)}
    metrics, wanted = declared(**tables), []
    with LocalServer(metrics, start=START, database=tmp_path / "server.db") as server:
        for metric in rng.sample(list(metrics.values()), len(metrics)):
            report = made_up(metric, rng)
            assert send(server.address, report) == ["ACCEPTED"]
            wanted += traces(metric, [report]) if metric.epochs.seconds == HOUR else []
        assert findable(tmp_path, wanted) == len(wanted)
        server.advance()
        assert findable(tmp_path, wanted) == 0


def test_no_id_lingers_in_a_page_that_open_epochs_still_use(tmp_path):
    rng = random.Random(18)
    metrics = declared(**{f"m{n}": wide(PIECE, ["1h", "1d"][n % 2]) for n in range(30)})
    wanted = []
    with LocalServer(metrics, start=START, database=tmp_path / "server.db") as server:
        for metric in rng.sample(list(metrics.values()), len(metrics)):
            reports = [made_up(metric, rng) for _ in range(rng.randint(1, 150))]
            assert set(send(server.address, *reports)) == {"ACCEPTED"}
            wanted += [each.id for each in reports] if metric.epochs.seconds == HOUR else []
        assert findable(tmp_path, wanted) == len(wanted)
        server.advance()
        assert findable(tmp_path, wanted) == 0
