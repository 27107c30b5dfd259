import gzip
import io
from datetime import UTC, datetime

import polars as pl
import pytest

from hushgram_common.errors import InputError
from hushgram_server.lab.streams import read_stream
from hushgram_server.lab.tables.spelling import Spelling

CLEAN = "epoch,3.10,other\n0,1400,20\n1,0,0\n2,1500,7\n3,900,35\n"
COUNTS = [[1400, 20], [0, 0], [1500, 7], [900, 35]]
HEADER, *ROWS = CLEAN.splitlines()
FRAME = pl.read_csv(CLEAN.encode())


@pytest.fixture
def read(tmp_path):
    def read_file(content, **spelling):
        path = tmp_path / "stream"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_stream(path, Spelling(**spelling))

    return read_file


def keyed(name, keys):
    rows = (f"{key},{a},{b}" for key, (a, b) in zip(keys, COUNTS, strict=True))
    return "\n".join([f"{name},3.10,other", *rows])


def parquet():
    FRAME.write_parquet(file := io.BytesIO())
    return file.getvalue()


LAYOUTS = {
    "clean": CLEAN,
    "no epoch column": FRAME.drop("epoch").write_csv(),
    "the epoch column last": FRAME.select("3.10", "other", "epoch").write_csv(),
    "an unnamed index": keyed("", range(4)),
    "an index by another name": keyed("n", range(1, 5)),
    "years": keyed("Year", range(1990, 2010, 5)),
    "another order of rows": "\n".join([HEADER, *reversed(ROWS)]),
    "a spreadsheet's export": "\ufeffUse, 2024;;\n\n" + CLEAN.replace(",", ";") + ";;\n",
    "an empty row in quotes": CLEAN + '"","",""\n',
    "decimal commas": CLEAN.replace(",", "\t").replace("1400", "1.400,0"),
    "gzip": gzip.compress(CLEAN.encode(), mtime=0),
    "JSON Lines": FRAME.write_ndjson(),
    "Parquet": parquet(),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_counts_of_the_clean_file(read, layout):
    stream = read(LAYOUTS[layout])
    assert stream.bins == ("3.10", "other")
    assert stream.counts.tolist() == COUNTS
    assert (stream.starts, stream.epoch_seconds) == (None, None)


@pytest.mark.parametrize(
    ("name", "keys", "seconds"),
    [
        ("when", ["1/1/2013", "8/1/2013", "15/1/2013", "29/1/2013"], 7 * 86_400),
        ("at", range(1_356_998_400, 1_357_012_800, 3_600), 3_600),
        ("month", ["2013-01", "2013-02", "2013-03", "2013-04"], 2_629_746),
    ],
)
def test_times_give_the_starts_and_the_length_of_an_epoch(read, name, keys, seconds):
    stream = read(keyed(name, keys))
    assert stream.counts.tolist() == COUNTS
    assert stream.starts[0] == datetime(2013, 1, 1, tzinfo=UTC)
    assert stream.epoch_seconds == seconds


def test_a_header_of_numbers_names_bins(read):
    stream = read("Status codes\n200,404,500\n90,5,1\n80,6,2\n")
    assert stream.bins == ("200", "404", "500")
    assert stream.counts.tolist() == [[90, 5, 1], [80, 6, 2]]


def test_ten_thousand_bins_fit(read):
    counts = list(range(5, 10_005))
    stream = read(",".join(f"b{n}" for n in counts) + "\n" + ",".join(map(str, counts)))
    assert stream.counts.tolist() == [counts]


def test_options_settle_an_ambiguous_stream(read):
    content = keyed("date", ["1/2/2013", "1/3/2013", "1/4/2013", "1/5/2013"])
    stream = read(content.replace("1400", "1.400"), time_format="month-first", decimal="comma")
    assert (stream.counts.tolist(), stream.epoch_seconds) == (COUNTS, 86_400)


BAD_FILES = {
    "row 6, column 'other': '-1' is negative": CLEAN + "4,1,-1",
    "row 7, column '3.10': 'many' is not a number": CLEAN + "\n4,many,1",
    "row 6, column '3.10': 'NaN' is not a count": CLEAN + "4,NaN,1",
    "row 6, column 'other': the cell is empty": CLEAN + "4,1,",
    "row 6, column 'other': the row ends before": CLEAN + "4,1",
    "row 6, column 4: the header has only 3": CLEAN + "4,1,1,1",
    "row 2, column 4: the header has only 3": "\n".join([HEADER, *(f"{r},1" for r in ROWS)]),
    "row 3, column 'other': the row ends before": f"{HEADER}\n0,1,2\n1,2\n",
    "row 2, column 'other': the row ends before": f"{HEADER}\n0,1\n1,2,3\n2,3,4\n",
    "row 2, column 'a': 'x' is not a number": "a,b\nx,1\n2,3\n4,5",
    "row 6, column 'epoch': '3' is there twice": CLEAN + "3,1,1",
    "row 6, column 'epoch': 'Total' is not a number": CLEAN + "Total,3800,62",
    "row 2, column '': '5' is in a column with no name": "a,,b\n1,5,2",
    "'day' could hold epochs or counts": "day,evening,night\n9,5,1\n4,6,2\n7,1,1",
    "2 columns are named 'a'": "epoch,a,a\n0,1,2",
    "needs two bins": "epoch,a\n0,1",
    "add a header": "2013-01-01,1,2\n2013-01-02,3,4",
    "no rows": HEADER,
}


@pytest.mark.parametrize("message", BAD_FILES)
def test_a_bad_stream_gets_a_message_that_names_the_row_and_column(read, message):
    with pytest.raises(InputError, match=message):
        read(BAD_FILES[message])
