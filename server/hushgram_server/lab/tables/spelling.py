"""Turns text into numbers and times, however a file spells them.

A reading is one way to take a column, such as day first. The readings that fit every cell are kept.
If they differ, the file is ambiguous, and the user settles it with an option.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import duckdb

from hushgram_common.errors import InputError
from hushgram_server.lab.tables.table import Table

_SAMPLE_ROWS = 1_000
_GAPS = r"[ ''’\x{a0}\x{202f}]"  # noqa: RUF001
_NUMBER = rf"[-+\x{{2212}}]?(\d+|[1-9]\d?\d?((,\d\d\d?)*,\d\d\d|({_GAPS}\d\d\d)+))(\.\d+)?"
_ISO = r"\d{4}-\d\d-\d\d([T ][\d:.]+(Z|[-+][\d:]+)?)?"
_DIGITS = r"((?:19|20)\d\d)(\d\d)(\d\d)(?:[T_ ]?(\d\d)(\d\d)(\d\d)?(Z)?)?"
_PART = r"([a-z]+|\d+)(?:st|nd|rd|th)?"
# An abbreviation such as BST or CST names several zones, so none is taken.
_SPELLED = (
    r"(?i)^(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*[., ]+)?"
    rf"{_PART}[-/., ]+{_PART}(?:[-/., ]+(\d+)\.?"
    r"(?:[T:, ]+(?:at )?(\d\d?):(\d\d)(:\d\d(?:[.,]\d+)?)?[ \x{a0}\x{202f}]?(?:([ap])\.?m\b\.?)?"
    r" ?(?:Z|(?:UTC|GMT)?([-+]\d\d:?(?:\d\d)?)(?: [a-z ()]+)?|UTC|GMT|([a-z]+/[\w/+-]+))?)?)?$"
)
_MONTHS = "january february march april may june july august september october november december"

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

-- Times are microseconds since 1970, within the years 1000 to 9900.
CREATE MACRO in_range(micros) AS
    list_filter([try_cast(micros AS BIGINT)], lambda m: m BETWEEN -3.06e16 AND 2.5e17)[1];
CREATE MACRO moment(iso) AS epoch_us(try_cast(iso AS TIMESTAMPTZ));
CREATE MACRO iso_time(cell) AS CASE WHEN regexp_full_match(cell, '{_ISO}') THEN moment(cell) END;
CREATE MACRO digits_time(cell) AS CASE WHEN regexp_full_match(cell, '{_DIGITS}') THEN moment(
    regexp_replace(regexp_replace(cell, '^{_DIGITS}$', '\1-\2-\3 0\4:0\5:0\6\7'),
                   '([ :])0(\d\d)', '\1\2', 'g')) END;
-- From 1979 to 2286, a Unix time's size tells its unit, and it cannot be a date in digits.
CREATE MACRO unix_time(number) AS CASE
    WHEN number BETWEEN 3e8 AND 1e10 THEN (number * 1000000)
    WHEN number BETWEEN 3e11 AND 1e13 THEN (number * 1000)
    WHEN number BETWEEN 3e14 AND 1e16 THEN number
    WHEN number BETWEEN 3e17 AND 1e19 THEN floor(number / 1000) END;

CREATE MACRO full_year(digits) AS CASE length(digits) WHEN 4 THEN digits
    WHEN 2 THEN (CASE WHEN digits < '69' THEN '20' ELSE '19' END) || digits END;
CREATE MACRO month_number(word) AS CASE WHEN length(word) < 3 THEN word ELSE list_position(
    list_transform({_MONTHS.split()}, lambda name: starts_with(name, lower(word))), true
    )::VARCHAR END;
CREATE MACRO clock(p) AS CASE WHEN p.h = '' THEN '' ELSE ' '
    || CASE WHEN p.half = '' THEN p.h::INTEGER
            WHEN p.h::INTEGER <= 12 THEN p.h::INTEGER % 12 + 12 * (lower(p.half) = 'p')::INTEGER END
    || ':' || p.m || coalesce(replace(nullif(p.s, ''), ',', '.'), ':00') END;
CREATE MACRO zone(p, cell) AS CASE WHEN p.shift != '' THEN p.shift
    WHEN p.place != '' THEN ' ' || p.place
    WHEN regexp_matches(cell, '(?i)(Z|UTC|GMT)( \d+)?$') THEN 'Z' ELSE '' END;
-- C's ctime puts the clock before the year.
CREATE MACRO clock_last(cell) AS regexp_replace(cell, ' (\d\d:\d\d.*) (\d\d\d\d)$', ' \2 \1');
CREATE MACRO spelled_time(cell, y, m, d) AS list_transform(
    [regexp_extract(clock_last(cell), '{_SPELLED}',
                    ['a', 'b', 'c', 'h', 'm', 's', 'half', 'shift', 'place'])],
    lambda p: moment(full_year(p[y]) || '-' || month_number(p[m]) || '-'
        || CASE WHEN p[d] = '' AND length(p.a) = 4 THEN '1' ELSE p[d] END
        || clock(p) || zone(p, cell)))[1];
"""

_NUMBER_READINGS = {"point": "with_point(cell)", "comma": "with_comma(cell)"}
_TIME_READINGS = {
    "year-first": "coalesce(iso_time(cell), digits_time(cell), spelled_time(cell, 'a', 'b', 'c'))",
    "day-first": "spelled_time(cell, 'c', 'b', 'a')",
    "month-first": "spelled_time(cell, 'c', 'a', 'b')",
    "unix": "unix_time(try_cast(replace(cell, ',', '.') AS DOUBLE))",
}
# Small numbers could be any of these, so they are read only when the user says which.
_COUNTED_TIMES = {
    "seconds": "with_point(cell) * 1e6",
    "milliseconds": "with_point(cell) * 1e3",
    "spreadsheet": "moment(try(TIMESTAMP '1899-12-30' + "
    "to_seconds(round(coalesce(with_point(cell), with_comma(cell)) * 86400))))",
}


@dataclass(frozen=True)
class Spelling:
    """What the user says of a file that is ambiguous. None leaves it to the file."""

    time_format: str | None = None
    timezone: str = "UTC"
    decimal: str | None = None


class Cells(NamedTuple):
    """Cells that share one spelling."""

    query: str  # Gives `row`, `col` and `cell`, which is NULL if it is empty.
    rows: int


class Speller:
    """Its methods return SQL that turns a `cell` into a value, once every cell is known to fit."""

    def __init__(self, table: Table, spelling: Spelling) -> None:
        self._table = table
        self._spelling = spelling
        table.db.execute(_MACROS)
        try:
            table.db.execute("SET TimeZone = ?", [spelling.timezone])
        except duckdb.Error:
            raise InputError(
                f"--timezone {spelling.timezone!r} is not known; use a name like Europe/Paris"
            ) from None

    def numbers(self, cells: Cells) -> str:
        choice = self._spelling.decimal
        readings = {choice: _NUMBER_READINGS[choice]} if choice else _NUMBER_READINGS
        fitting = self._fitting(cells, readings, "is not a number; mend it")
        if len(fitting) > 1 and not self._has_decimal_points(cells):
            self._refuse_ambiguity(cells, fitting, "a decimal or a thousands mark", "--decimal")
        return next(iter(fitting.values()))

    def times(self, cells: Cells) -> str:
        """The values are microseconds since 1970."""
        problem = (
            "is not a time, or is not spelled like the rest; mend it, or give --time-format "
            '(day-first, seconds, spreadsheet, a pattern like "%d.%m.%Y %H:%M"; see --help)'
        )
        fitting = self._fitting(cells, self._time_readings(), problem)
        if len(fitting) > 1:
            cause = "day, month and year in more than one order"
            self._refuse_ambiguity(cells, fitting, cause, "--time-format")
        return next(iter(fitting.values()))

    def mostly_times(self, cells: Cells) -> bool:
        return self._mostly(cells, self._time_readings())

    def mostly_numbers(self, cells: Cells) -> bool:
        return self._mostly(cells, _NUMBER_READINGS)

    def refuse_first(self, cells: Cells, condition: str, problem: str) -> None:
        """Raise an error on the first cell that meets the condition, if any does."""
        query = f"SELECT row, col, cell FROM ({cells.query}) WHERE {condition} ORDER BY row, col"
        if found := self._table.one(f"{query} LIMIT 1"):
            row, column, cell = found
            subject = "the cell" if cell is None else repr(cell[:60])
            raise InputError(f"{self._table.where(row, column)}: {subject} {problem}")

    def _time_readings(self) -> dict[str, str]:
        choice = self._spelling.time_format
        known = _TIME_READINGS | _COUNTED_TIMES
        if choice is None:
            readings = _TIME_READINGS
        elif choice in known:
            readings = {choice: f"coalesce(iso_time(cell), {known[choice]})"}
        else:
            readings = {choice: self._pattern(choice)}
        return {name: f"in_range({reading})" for name, reading in readings.items()}

    def _pattern(self, pattern: str) -> str:
        reading = "moment(try_strptime(cell, getvariable('pattern')))"
        self._table.db.execute("SET VARIABLE pattern = ?", [pattern])
        try:
            if "%" in pattern and self._table.one(f"SELECT {reading} FROM (SELECT '' AS cell)"):
                return reading
        except duckdb.Error:
            pass
        names = ", ".join(_TIME_READINGS | _COUNTED_TIMES)
        raise InputError(
            f'--time-format {pattern!r} is not known; use {names} or a pattern like "%d.%m.%Y"'
        )

    def _fitting(self, cells: Cells, readings: Mapping[str, str], problem: str) -> dict[str, str]:
        """Return the readings that fit every cell, one for each result that they give."""
        # A sample rules most of them out, so that few have to go through the whole file.
        _, scores = self._score(_sample(cells), readings)
        most = max(score.read for score in scores.values())
        likely = {name: readings[name] for name, score in scores.items() if score.read == most}
        filled, scores = self._score(cells.query, likely)
        best = max(scores, key=lambda name: scores[name].read)
        if scores[best].read < filled:
            self.refuse_first(cells, f"cell IS NOT NULL AND {readings[best]} IS NULL", problem)
        results: dict[int, str] = {}
        for name, score in scores.items():
            if score.read == filled:
                results.setdefault(score.checksum, name)
        return {name: readings[name] for name in results.values()}

    def _score(self, query: str, readings: Mapping[str, str]) -> tuple[int, dict[str, "_Score"]]:
        """Return the number of cells that are not empty, and how each reading fares on them."""
        values = ", ".join(f"{sql} AS v{n}" for n, sql in enumerate(readings.values()))
        sums = ", ".join(f"(count(v{n}), sum(hash(row, v{n})))" for n in range(len(readings)))
        filled, *scores = self._table.one(
            f"SELECT count(*), {sums} FROM (SELECT row, {values} FROM ({query}) WHERE cell NOTNULL)"
        )
        return filled, {name: _Score(*score) for name, score in zip(readings, scores, strict=True)}

    def _mostly(self, cells: Cells, readings: Mapping[str, str]) -> bool:
        filled, scores = self._score(_sample(cells), readings)
        return any(2 * score.read > filled for score in scores.values())

    def _has_decimal_points(self, cells: Cells) -> bool:
        """Whether 1.234 is plainly a fraction: in JSON, in Parquet, or all down a column of CSV."""
        header = self._table.header
        if header and header.separator != ",":
            return False
        holds = "bool_and" if header else "bool_or"
        return bool(self._table.one(f"SELECT {holds}(contains(cell, '.')) FROM ({cells.query})")[0])

    def _refuse_ambiguity(
        self, cells: Cells, readings: Mapping[str, str], cause: str, option: str
    ) -> None:
        first, second, *_ = readings.values()
        choices = " or ".join(f"{option} {name}" for name in readings)
        problem = f"is ambiguous, as the whole column can be read with {cause}; add {choices}"
        self.refuse_first(cells, f"{first} != {second}", problem)


class _Score(NamedTuple):
    read: int
    checksum: int


def _sample(cells: Cells) -> str:
    return f"FROM ({cells.query}) WHERE row % {cells.rows // _SAMPLE_ROWS + 1} = 0"
