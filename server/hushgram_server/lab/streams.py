"""Reads a stream for `evaluate`: one row of true counts for each epoch, one column for each bin."""

import os
from collections import Counter
from dataclasses import dataclass
from datetime import datetime

import numpy as np

from hushgram_common.arrays import Floats
from hushgram_common.clock import to_datetime
from hushgram_common.errors import InputError
from hushgram_common.limits import MAX_BINS
from hushgram_server.lab.tables.header import fold
from hushgram_server.lab.tables.spelling import Cells, Speller, Spelling
from hushgram_server.lab.tables.table import Table, open_table

MAX_CELLS = 20_000_000
MAX_COUNT = 1e18

_DAY = 86_400
_YEAR = 31_556_952  # The mean one, of 365.2425 days.
_EPOCH_NAMES = {"", "epoch", "time", "timestamp", "date", "datetime"}  # pandas's index has none.
# These could name a bin too, as in "day, evening, night".
_STEP_NAMES = {"t", "ts", "index", "step", "period", "hour", "day", "week", "month", "year"}


@dataclass(frozen=True)
class Stream:
    bins: tuple[str, ...]
    counts: Floats  # One row for each epoch, in the order of time.
    starts: list[datetime] | None  # Known if the file has times, as is the next.
    epoch_seconds: int | None


def read_stream(path: str | os.PathLike[str], spelling: Spelling | None = None) -> Stream:
    with open_table(path) as table:
        speller = Speller(table, spelling or Spelling())
        rows = _load(table)
        key = _epoch_column(table, speller, rows)
        columns = _bin_columns(table, speller, rows, key)
        counts = _counts(table, speller, rows, columns).reshape(rows, len(columns))
        bins = tuple(table.names[column] for column in columns)
        if key is None:
            return Stream(bins, counts, None, None)
        cells = _cells(rows, f"col = {key}")
        speller.refuse_first(cells, "cell IS NULL", "is empty; give the row its epoch or time")
        has_times = speller.mostly_times(cells) or not speller.mostly_numbers(cells)
        reading = speller.times(cells) if has_times else speller.numbers(cells)
        repeated = f"""row IN (SELECT row FROM ({cells.query})
            QUALIFY row_number() OVER (PARTITION BY {reading} ORDER BY row) > 1)"""
        speller.refuse_first(cells, repeated, "is there twice; keep one row for each epoch")
        keys = _values(table, cells, reading)
    order = np.argsort(keys)
    if not has_times:
        return Stream(bins, counts[order], None, None)
    seconds = keys[order] / 1e6
    return Stream(bins, counts[order], list(map(to_datetime, seconds)), _epoch_length(seconds))


def _load(table: Table) -> int:
    """Make the table `cells`, without the empty rows, and return the number of rows."""
    width = len(table.names)
    if width > MAX_BINS:
        raise InputError(f"{width:,} columns are too many; keep {MAX_BINS:,} at most")
    table.load("wide", "list_value(*COLUMNS(*)) AS texts", range(width))
    if table.one("SELECT count(*) FROM wide")[0] * width > MAX_CELLS:
        raise InputError(f"over {MAX_CELLS:,} cells are too many; keep fewer epochs or bins")
    table.db.execute(
        f"""CREATE TABLE cells AS SELECT row, col, tidy(text) AS cell FROM (
              SELECT rowid AS row, unnest(range({width})) AS col, unnest(texts) AS text
              FROM wide WHERE trim(array_to_string(texts, '')) != '');
            DROP TABLE wide"""
    )
    rows: int = table.one("SELECT count(*) FROM cells")[0] // width
    if not rows:
        raise InputError("the file has no rows under its header; add one for each epoch")
    return rows


def _epoch_column(table: Table, speller: Speller, rows: int) -> int | None:
    """Find the one column that holds no counts, by its name or else by what it holds."""
    names = [fold(name) for name in table.names]
    if names[0] in _EPOCH_NAMES:
        return 0
    for column, name in enumerate(names):
        if column == 0 or name in _EPOCH_NAMES:
            cells = _cells(rows, f"col = {column}")
            if name == "epoch" or (
                speller.mostly_times(cells) and not speller.mostly_numbers(cells)
            ):
                if name[:1].isdigit():
                    raise InputError("the first row holds a time; add a header that names the bins")
                return column
    first = _cells(rows, "col = 0")
    numbers = np.sort(_values(table, first, "coalesce(try_cast(cell AS DOUBLE), -1)"))
    is_even = len(set(np.diff(numbers))) <= 1
    if names[0] in _STEP_NAMES:
        if is_even or speller.mostly_times(first):
            return 0
        raise InputError(
            f"column {table.names[0]!r} could hold epochs or counts; "
            'name it "epoch", or if it is a bin, put another column first'
        )
    if rows < 4 or not is_even or numbers[0] == numbers[1]:
        return None
    return 0 if list(numbers[:2]) in ([0, 1], [1, 2]) or speller.mostly_times(first) else None


def _bin_columns(table: Table, speller: Speller, rows: int, key: int | None) -> list[int]:
    columns = [column for column, name in enumerate(table.names) if name and column != key]
    unnamed = [column for column, name in enumerate(table.names) if not name and column != key]
    speller.refuse_first(
        _cells(rows, f"col IN {unnamed}"), "cell NOTNULL", "is in a column with no name; name it"
    )
    if len(columns) < 2:
        raise InputError("a stream needs two bins or more; give each a column of counts")
    name, uses = Counter(table.names[column] for column in columns).most_common(1)[0]
    if uses > 1:
        raise InputError(f"{uses} columns are named {name[:40]!r}; give each bin its own name")
    return columns


def _counts(table: Table, speller: Speller, rows: int, columns: list[int]) -> Floats:
    cells = _cells(rows, f"col NOT IN {sorted(set(range(len(table.names))) - set(columns))}")
    speller.refuse_first(cells, "cell IS NULL", "is empty; write 0 where nothing was counted")
    reading = speller.numbers(cells)
    counts = _values(table, cells, reading)
    if not np.all((counts >= 0) & (counts <= MAX_COUNT)):
        speller.refuse_first(cells, f"{reading} < 0", "is negative; a count is 0 or more")
        speller.refuse_first(cells, f"{reading} > {MAX_COUNT}", "is not a count; mend it")
    return counts


def _cells(rows: int, condition: str) -> Cells:
    return Cells(f"FROM cells WHERE {condition}", rows)


def _values(table: Table, cells: Cells, reading: str) -> Floats:
    query = f"SELECT {reading} AS value FROM ({cells.query})"
    return np.asarray(table.db.execute(query).fetchnumpy()["value"], dtype=np.float64)


def _epoch_length(starts: Floats) -> int | None:
    """The usual gap between rows. Months and years differ in length, so they get their mean."""
    if len(starts) < 2:
        return None
    gap = float(np.quantile(np.diff(starts), 0.5, method="lower"))
    months = round(gap / (_YEAR / 12))
    if months and abs(gap - months * _YEAR / 12) < 3 * _DAY and np.ptp(np.diff(starts)) > 0:
        return months * _YEAR // 12
    return max(1, round(gap))
