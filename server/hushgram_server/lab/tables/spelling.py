"""Turns text into numbers and times, however a file spells them.

A reading is one way to take a column, such as day first. If two readings fit every cell and
disagree on one, the file is ambiguous, and the user settles it with an option.
"""

import re
from contextlib import suppress
from typing import NamedTuple

import duckdb

from hushgram_common.errors import InputError
from hushgram_server.lab.tables import times
from hushgram_server.lab.tables.table import TableFile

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
# A column's name can tell which reading is meant.
_NAMES = {"year-week": "week|ww|wk", "year-month": "mon|mm(?!dd)|ym", "date-hour": "hour|hh|hr"}
# A wider reading takes the same digits and more: 202404 as a week, 2024041623 as a time in 2034.
_WIDER = {"year-month": "year-week", "date-hour": "unix", "year-day": "unix", "year-first": "unix"}
_BEYOND_CHANCE = 13  # So many different cells do not all fit the narrower reading by accident.
_NO_TIME = (
    "is not a time, or is not spelled like the rest; mend it, or give --time-format "
    '(day-first, seconds, spreadsheet, a pattern like "%d.%m.%Y %H:%M"; see --help)'
)


class Spelling(NamedTuple):
    """What the user says of a file that is ambiguous. None leaves it to the file."""

    time_format: str | None = None
    timezone: str = "UTC"
    decimal: str | None = None
    encoding: str = "utf-8"


class Speller:
    """Its methods return SQL that turns a `cell` into a value, once every cell is known to fit."""

    def __init__(self, table: TableFile, spelling: Spelling) -> None:
        self.table, self.spelling = table, spelling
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
        table.one("SET VARIABLE pattern = ?", spelling.time_format)
        if (choice := spelling.time_format) is None or choice in times.CHOICES:
            return
        with suppress(duckdb.Error):
            if "%" in choice and table.one("SELECT try_strptime('UTC', ?) IS NULL", choice):
                return
        raise InputError(f"--time-format {choice!r} is not known; see --help for the choices")

    def numbers(self, cells: str) -> str:
        marks = [self.spelling.decimal] if self.spelling.decimal else ["point", "comma"]
        readings = {mark: f"with_{mark}(cell)" for mark in marks}
        counts = self._count(cells, readings)
        if counts.get("point") == counts.get("comma") and self._has_plain_points(cells):
            del counts["comma"]
        return self._agreed(cells, readings, counts, "--decimal", "is not a number; mend it")

    def times(self, cells: str, name: str) -> str:
        """The values are microseconds since 1970. `name` is the column's."""
        sample, choice = self._sample(cells), self.spelling.time_format
        usual = self.table.one(times.usual_formats(f"{sample} LIMIT 100"))
        readings = times.readings(choice, usual, "week" in name.lower())
        counts = self._count(cells, readings)
        most = max(counts.values())
        is_varied = self.table.one(f"SELECT count(DISTINCT cell) {sample}")[0] >= _BEYOND_CHANCE
        named = [key for key, words in _NAMES.items() if re.search(words, name.lower())]
        meant = [key for key in named if counts.get(key, 0) > most / 2]
        for narrow, wide in _WIDER.items():
            # A few cells that only the wider reading takes are mistakes, for the user to mend.
            is_near = counts.get(wide) == most and counts.get(narrow, -1) >= 2 / 3 * most
            if is_near and (counts[narrow] < most or is_varied):
                meant.append(narrow)
        counts = {meant[0]: most} if meant else counts
        return self._agreed(cells, readings, counts, "--time-format", _NO_TIME)

    def _sample(self, cells: str) -> str:
        return f"FROM (FROM ({cells}) WHERE row % {self.table.rows // _SAMPLE_ROWS + 1} = 0)"

    def _count(self, cells: str, readings: dict[str, str]) -> dict[str, int]:
        """How many cells of a sample each reading takes. Only the best then try every cell."""
        counts = ", ".join(f"count({reading})" for reading in readings.values())
        found = self.table.one(f"SELECT {counts} {self._sample(cells)}")
        return dict(zip(readings, found, strict=True))

    def _agreed(
        self, cells: str, readings: dict[str, str], counts: dict[str, int], option: str, why: str
    ) -> str:
        """Return a best reading that fits every cell, unless another does too and disagrees."""
        best = [key for key, count in counts.items() if count == max(counts.values())]
        misfits = {key: f"cell IS NOT NULL AND {readings[key]} IS NULL" for key in best}
        stops = {key: self.table.first(cells, misfits[key]) for key in best}
        if all(stops.values()):
            self.table.refuse_first(cells, misfits[max(best, key=stops.__getitem__)], why)
        fitting = [key for key in best if not stops[key]]
        choices = " or ".join(f"{option} {key}" for key in fitting)
        problem = f"is ambiguous, as the whole column can be read in two ways; add {choices}"
        for key in fitting[1:]:
            self.table.refuse_first(cells, f"{readings[fitting[0]]} != {readings[key]}", problem)
        return readings[fitting[0]]

    def _has_plain_points(self, cells: str) -> bool:
        """Whether no number has a mark, or 1.234 is plainly a fraction.

        It is in JSON, in Parquet, and where every number of a comma-separated column has a point.
        """
        query = "SELECT count(cell), count_if('.' IN cell), count_if(',' IN cell)"
        filled, points, commas = self.table.one(f"{query} FROM ({cells})")
        header = self.table.header
        is_plain = header.separator == "," and points == filled if header else points
        return bool(is_plain or not (points or commas))
