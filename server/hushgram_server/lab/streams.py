"""Reads a stream for `evaluate`: one row of true counts for each epoch, one column for each bin."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime

import numpy as np

from hushgram_common.arrays import Floats, Ints
from hushgram_common.clock import to_datetime
from hushgram_common.errors import InputError
from hushgram_common.limits import MAX_BINS
from hushgram_server.lab.stream_columns import Column, are_years, find_epochs, find_others
from hushgram_server.lab.tables.header import find_column, list_names
from hushgram_server.lab.tables.spelling import ANY_NUMBER, Cells, Speller, Spelling
from hushgram_server.lab.tables.table import Table, open_table

MAX_CELLS = 20_000_000
MAX_COUNT = 1e18

_IGNORED = "ignored"
_LAST_YEAR = 9_999
_DAY = 86_400
_YEAR = 31_556_952  # The mean one, of 365.2425 days.
_FIRST_CELLS = 20  # Of a column: enough to tell whether it holds dates.


@dataclass(frozen=True)
class Stream:
    bins: tuple[str, ...]
    counts: Floats  # One row for each epoch, in the order of time.
    starts: list[datetime] | None  # Known if the file has times, as is the next.
    epoch_seconds: int | None
    epoch_columns: tuple[str, ...] = ()
    left_out: dict[str, list[str]] = field(default_factory=dict)  # Columns, by what they hold.


def read_stream(
    path: str | os.PathLike[str],
    spelling: Spelling | None = None,
    picked: Sequence[str] = (),
    ignored: Sequence[str] = (),
) -> Stream:
    """`picked` names the bins, and `ignored` the columns that are neither a bin nor the epoch."""
    spelling = spelling or Spelling()
    with open_table(path, spelling.encoding, [*picked, *ignored]) as table:
        speller = Speller(table, spelling)
        rows = _load(table)
        columns = _describe(table, speller, rows)
        others = _other_columns(table, columns, picked, ignored)
        keys = find_epochs(
            [columns[place] for place in sorted(others) if others[place] != _IGNORED]
        )
        if keys and keys[0].holds_times:
            query = f"SELECT count(DISTINCT cell) FROM cells WHERE col = {keys[0].place}"
            keys = keys[:1] if table.one(query)[0] == rows else keys  # It needs no column of hours.
        left_out: dict[str, list[str]] = {}
        for place in sorted(others.keys() - {key.place for key in keys}):
            if table.names[place] or columns[place].filled:
                left_out.setdefault(others[place], []).append(table.names[place])
        bins = [column for column in columns if column.place not in others]
        _check_bins(speller, rows, bins, left_out)
        counts = _counts(table, speller, rows, sorted(others)).reshape(rows, len(bins))
        order, seconds = _order(table, speller, rows, keys, spelling.time_format is not None)
        if not keys and rows > 3 and np.array_equal(2 * counts[-1], counts.sum(axis=0)):
            raise InputError("the last row is the total of the others; remove it")
    return Stream(
        bins=tuple(column.name for column in bins),
        counts=counts[order],
        starts=None if seconds is None else list(map(to_datetime, seconds)),
        epoch_seconds=None if seconds is None else _epoch_length(seconds),
        epoch_columns=tuple(key.name for key in keys),
        left_out=left_out,
    )


def list_columns(left_out: dict[str, list[str]]) -> str:
    return "; ".join(f"{list_names(names)} ({holds})" for holds, names in left_out.items())


def _load(table: Table) -> int:
    """Make the table `cells`, without the empty rows, and return the number of rows."""
    width = len(table.names)
    if width > MAX_BINS:
        raise InputError(f"{width:,} columns are too many; keep {MAX_BINS:,} at most")
    if table.load("wide", "list_value(*COLUMNS(*)) AS texts", range(width)) * width > MAX_CELLS:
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


def _describe(table: Table, speller: Speller, rows: int) -> list[Column]:
    width = len(table.names)
    # For now 1.400 is a whole number, so that no count is taken for a fraction.
    whole = r"regexp_replace(present(cell), '^([1-9]\d?\d?)[.,](\d\d\d)$', '\1\2')"
    reading = f"coalesce(any_number({whole}), 'nan'::DOUBLE)"
    numbers = _values(table, _cells(rows, "true"), reading).reshape(rows, width)
    query = "SELECT count(present(cell)) FROM cells GROUP BY col ORDER BY col"
    filled = table.db.execute(query).fetchall()
    dates = ", ".join(sql for key, sql in speller.time_readings().items() if key not in ANY_NUMBER)
    # A column of dates may have a stray cell, such as "Total", which must be named later.
    (dated,) = table.one(
        f"""SELECT list(col) FROM (SELECT col FROM (
              SELECT col, cell FROM cells
              WHERE cell NOTNULL AND row < (SELECT min(row) + {_FIRST_CELLS} FROM cells))
            GROUP BY col HAVING count(if(length(cell) > 5, coalesce({dates or "NULL"}), NULL))
              > count(*) / 2)"""
    )
    dated = set(dated or ())
    if 0 in dated and table.names[0][:1].isdigit():
        raise InputError("the first row holds a time; add a header that names the bins")
    typical = float(np.quantile(np.append(numbers[numbers > 0], 1), 0.5, method="lower"))
    has_years = any(map(are_years, numbers.T))
    return [
        Column(place, name, filled[place][0], numbers[:, place], place in dated, typical, has_years)
        for place, name in enumerate(table.names)
    ]


def _other_columns(
    table: Table, columns: list[Column], picked: Sequence[str], ignored: Sequence[str]
) -> dict[int, str]:
    others = {find_column(table.names, name): _IGNORED for name in ignored}
    bins = {find_column(table.names, name) for name in picked}
    rest = [column for column in columns if column.place not in others and column.place not in bins]
    if picked:
        others |= {column.place: _IGNORED for column in rest}
    return others | find_others(rest, may_ask=not picked)


def _check_bins(
    speller: Speller, rows: int, bins: list[Column], left_out: dict[str, list[str]]
) -> None:
    unnamed = _cells(rows, f"col IN {[column.place for column in bins if not column.name]}")
    speller.refuse_first(unnamed, "cell NOTNULL", "is in a column with no name; name it")
    if len(bins) < 2:
        raise InputError(
            "a stream needs two bins or more; give each a column of counts, or name them with "
            f"--columns{f' (left out: {list_columns(left_out)})' if left_out else ''}"
        )
    name, uses = Counter(column.name for column in bins).most_common(1)[0]
    if uses > 1:
        raise InputError(f"{uses} columns are named {name[:40]!r}; give each bin its own name")


def _order(
    table: Table, speller: Speller, rows: int, keys: list[Column], has_format: bool
) -> tuple[Ints, Floats | None]:
    """Return the rows in the order of their epochs, and the sorted times if there are any."""
    if not keys:
        return np.arange(rows), None
    first, places = keys[0], [key.place for key in keys]
    problem = "is empty; give the row its epoch or time"
    speller.refuse_first(_cells(rows, f"col IN {places}"), "cell IS NULL", problem)
    is_time = first.holds_times or not first.is_numeric or (has_format and not first.numbers_rows)
    # Under such a name, 45360 is a spreadsheet's date, which needs --time-format.
    is_serial = first.words in ("date", "datetime", "day") and first.numbers.min() > _LAST_YEAR
    if is_time or is_serial or _spells_date(keys):
        # A lone digit gets a zero, as "20240401 5" needs.
        parts = (
            f"if(length(cell) = 1, '0' || cell, cell), ' ' ORDER BY list_position({places}, col)"
        )
        query = f"""SELECT row, {first.place} AS col, string_agg({parts}) AS cell
            FROM cells WHERE col IN {places} GROUP BY row ORDER BY row"""
        cells = Cells(query, rows)
        seconds = _values(table, cells, speller.times(cells, first.name)) / 1e6
        values = [seconds]
    else:
        each = [_cells(rows, f"col = {place}") for place in places]
        seconds, values = None, [_values(table, cells, speller.numbers(cells)) for cells in each]
        cells = each[-1]
    order = np.lexsort(values[::-1])
    repeats = order[1:][~np.diff(np.array(values)[:, order]).any(axis=0)]
    if len(repeats):
        row = f"(SELECT row FROM cells WHERE col = 0 LIMIT 1 OFFSET {repeats.min()})"
        speller.refuse_first(cells, f"row = {row}", "is there twice; keep one row for each epoch")
    return order, None if seconds is None else seconds[order]


def _spells_date(keys: list[Column]) -> bool:
    parts = [key.part for key in keys]
    return parts == ["year", "month"] or parts[:3] == ["year", "month", "day"]


def _counts(table: Table, speller: Speller, rows: int, others: list[int]) -> Floats:
    cells = _cells(rows, f"col NOT IN {others}")
    speller.refuse_first(
        cells,
        "cell IS NULL",
        "is empty; write 0 where nothing was counted, or if it is no bin, give it to --ignore",
    )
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
