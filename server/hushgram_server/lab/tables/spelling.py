"""Turns text into numbers and times, however a file spells them.

A reading is one way to take a column, such as day first. If two readings fit every cell and
disagree on one, the file is ambiguous, and the user settles it with an option.
"""

import re
from collections.abc import Collection
from contextlib import suppress
from typing import Any, NamedTuple

import duckdb

from hushgram_common.errors import InputError
from hushgram_server.lab.tables import times
from hushgram_server.lab.tables.table import Table

_SAMPLE_ROWS = 1_000
_GAPS = r"[ ''’\x{a0}\x{202f}]"  # noqa: RUF001
_NUMBER = rf"[-+\x{{2212}}]?(\d+|[1-9]\d?\d?((,\d\d\d?)*,\d\d\d|({_GAPS}\d\d\d)+))(\.\d+)?"
_MACROS = rf"""
CREATE MACRO tidy(cell) AS nullif(trim(cell), '');
CREATE MACRO present(cell) AS CASE WHEN length(cell) > 4
    OR lower(cell) NOT IN ('na', 'n/a', '#n/a', 'nan', 'nat', 'null', 'none', '\n', '-')
    THEN cell END;
CREATE MACRO with_point(cell) AS coalesce(
    try_cast(cell AS DOUBLE),
    CASE WHEN regexp_full_match(cell, '{_NUMBER}') THEN
        try_cast(regexp_replace(replace(cell, chr(8722), '-'), '[^-0-9.]', '', 'g') AS DOUBLE) END);
CREATE MACRO with_comma(cell) AS with_point(
    replace(replace(replace(cell, '.', '?'), ',', '.'), '?', ','));
CREATE MACRO any_number(cell) AS coalesce(with_point(cell), with_comma(cell));
-- Times are microseconds since 1970, within the years 1000 to 9900.
CREATE MACRO in_range(micros) AS
    list_filter([try_cast(micros AS BIGINT)], lambda m: m BETWEEN -3.06e16 AND 2.5e17)[1];
"""
# Small numbers could be any of these, so they are read only when the user says which.
_COUNTED_TIMES = {
    "seconds": "with_point(cell) * 1e6",
    "milliseconds": "with_point(cell) * 1e3",
    "spreadsheet": "epoch_us(try(TIMESTAMP '1899-12-30' + "
    "to_seconds(round(any_number(cell) * 86400)))::TIMESTAMPTZ)",
}
ANY_NUMBER = {"unix", *_COUNTED_TIMES}  # These readings take counts for times too.
# A column's name can tell which reading is meant.
_NAMES = {"year-week": "week|ww|wk", "year-month": "mon|mm(?!dd)|ym", "date-hour": "hour|hh|hr"}
# A wider reading takes the same digits and more: 202404 as a week, 2024041623 as a time in 2034.
_NARROWER = {"year-month": "year-week"} | dict.fromkeys(
    ["date-hour", "year-day", "year-first"], "unix"
)
_BEYOND_CHANCE = 13  # So many different cells do not all fit the narrower reading by accident.


class Spelling(NamedTuple):
    """What the user says of a file that is ambiguous. None leaves it to the file."""

    time_format: str | None = None
    timezone: str = "UTC"
    decimal: str | None = None
    encoding: str = "utf-8"


class Cells(NamedTuple):
    """Cells that share one spelling."""

    query: str  # Gives `row`, `col` and `cell`, which is NULL if it is empty.
    rows: int

    @property
    def sample(self) -> str:
        return f"FROM ({self.query}) WHERE row % {self.rows // _SAMPLE_ROWS + 1} = 0"


class Speller:
    """Its methods return SQL that turns a `cell` into a value, once every cell is known to fit."""

    def __init__(self, table: Table, spelling: Spelling) -> None:
        self._table = table
        self._spelling = spelling
        table.db.execute(_MACROS)
        zone = spelling.timezone.upper().replace(" ", "").replace("\u2212", "-")
        offset = re.fullmatch(r"Z|(?:UTC|GMT|(?=.))([-+](0?\d|1[0-4])(:?[0-5]\d)?)?", zone)
        named = "FROM pg_timezone_names() WHERE upper(name) = ? AND length(name) > 3"
        if not (offset or table.one(named, zone)):
            raise InputError(
                f"--timezone {spelling.timezone!r} is not known, or is an abbreviation, which can "
                "name several zones; use a name like Europe/Paris, or an offset like UTC+05:30"
            )
        # DuckDB drops the minutes of UTC+05:30, but not those of GMT+05:30.
        table.db.execute("SET TimeZone = ?", [f"GMT{offset[1] or ''}" if offset else zone])

    def numbers(self, cells: Cells) -> str:
        marks = [self._spelling.decimal] if self._spelling.decimal else ["point", "comma"]
        readings = {mark: f"with_{mark}(cell)" for mark in marks}
        best = _best(readings, self._count(cells, readings))
        if len(best) > 1 and self._has_plain_points(cells):
            best.pop()
        return self._agreed(cells, best, "--decimal", "is not a number; mend it")

    def times(self, cells: Cells, name: str) -> str:
        """The values are microseconds since 1970. `name` is the column's."""
        usual = self._table.one(times.usual_formats(f"{cells.sample} LIMIT 100"))
        readings = self.time_readings(usual, "week" in name.lower())
        counts = self._count(cells, readings)
        named = [key for key, words in _NAMES.items() if re.search(words, name, re.IGNORECASE)]
        if meant := [key for key in named if counts.get(key, 0) * 2 > max(counts.values())]:
            readings = {meant[0]: readings[meant[0]]}
        distinct = self._table.one(f"SELECT count(DISTINCT cell) FROM ({cells.sample})")[0]
        for narrow, wide in _NARROWER.items():
            if {narrow, wide} <= readings.keys() and counts[wide] == max(counts.values()):
                # A few cells that only the wider reading takes are mistakes, for the user to mend.
                has_mistakes = 2 / 3 * counts[wide] <= counts[narrow] < counts[wide]
                if has_mistakes or (counts[narrow] == counts[wide] and distinct >= _BEYOND_CHANCE):
                    readings = {narrow: readings[narrow]}
        problem = (
            "is not a time, or is not spelled like the rest; mend it, or give --time-format "
            '(day-first, seconds, spreadsheet, a pattern like "%d.%m.%Y %H:%M"; see --help)'
        )
        return self._agreed(cells, _best(readings, counts), "--time-format", problem)

    def time_readings(self, usual: Collection[str] = (), are_weeks: bool = False) -> dict[str, str]:
        choice = self._spelling.time_format
        readings = times.readings(usual, are_weeks or choice == "year-week")
        if choice is not None:
            known = readings | _COUNTED_TIMES
            reading = f"coalesce({times.ISO}, {known[choice]})" if choice in known else None
            readings = {choice: reading or self._pattern(choice)}
        return {key: f"in_range({reading})" for key, reading in readings.items()}

    def refuse_first(self, cells: Cells, condition: str, problem: str) -> None:
        """Raise an error on the first cell that meets the condition, if any does."""
        if found := self._first(cells, condition):
            row, column, cell = found
            subject = "the cell" if cell is None else repr(cell[:60])
            raise InputError(f"{self._table.where(row, column)}: {subject} {problem}")

    def _first(self, cells: Cells, condition: str) -> tuple[Any, ...]:
        query = f"SELECT row, col, cell FROM ({cells.query}) WHERE {condition} LIMIT 1"
        return self._table.one(query)

    def _count(self, cells: Cells, readings: dict[str, str]) -> dict[str, int]:
        """How many cells of a sample each reading takes. Only the best then try every cell."""
        counts = ", ".join(f"count({reading})" for reading in readings.values())
        return dict(zip(readings, self._table.one(f"SELECT {counts} {cells.sample}"), strict=True))

    def _agreed(self, cells: Cells, readings: list[tuple[str, str]], option: str, why: str) -> str:
        """Return a reading that fits every cell, unless another does too and disagrees."""
        misfits = {sql: f"cell IS NOT NULL AND {sql} IS NULL" for _, sql in readings}
        stops = {sql: self._first(cells, misfit) for sql, misfit in misfits.items()}
        fitting = {key: sql for key, sql in readings if not stops[sql]}
        if not fitting:
            self.refuse_first(cells, misfits[max(stops, key=stops.__getitem__)], why)
        first, *others = fitting.values()
        choices = " or ".join(f"{option} {key}" for key in fitting)
        for other in others:
            problem = f"is ambiguous, as the whole column can be read in two ways; add {choices}"
            self.refuse_first(cells, f"{first} != {other}", problem)
        return first

    def _pattern(self, pattern: str) -> str:
        self._table.db.execute("SET VARIABLE pattern = ?", [pattern])
        reading = times.by_pattern(pattern)
        with suppress(duckdb.Error):
            if "%" in pattern and self._table.one(f"SELECT {reading} FROM (SELECT 'UTC' AS cell)"):
                return reading
        raise InputError(f"--time-format {pattern!r} is not known; see --help for the choices")

    def _has_plain_points(self, cells: Cells) -> bool:
        """Whether no number has a mark, or 1.234 is plainly a fraction.

        It is in JSON, in Parquet, and where every number of a comma-separated column has a point.
        """
        query = "SELECT count(cell), count_if('.' IN cell), count_if(',' IN cell)"
        filled, points, commas = self._table.one(f"{query} FROM ({cells.query})")
        header = self._table.header
        is_plain = header.separator == "," and points == filled if header else points
        return bool(is_plain or not (points or commas))


def _best(readings: dict[str, str], counts: dict[str, int]) -> list[tuple[str, str]]:
    most = max(counts[key] for key in readings)
    return [(key, sql) for key, sql in readings.items() if counts[key] == most]
