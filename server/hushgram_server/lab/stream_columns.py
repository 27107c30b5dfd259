"""Tells the columns of a stream that count a bin from those that hold times, totals or notes.

A name alone proves little: "ID" can be Idaho, and "no" an answer. So a name that could be a bin's
counts only where the cells agree. The user is told which columns are bins and which are not.
"""

import re
from collections.abc import Sequence

import numpy as np

from hushgram_common.arrays import Floats
from hushgram_common.errors import InputError
from hushgram_server.lab.tables.header import fold

# The parts of a time that can have a column each: their names, and their greatest value.
_PARTS = {
    "year": ("(iso)?year|yr|yyyy|jahr|année|año|ano", 2100),
    "quarter": ("quarter|qtr", 4),
    "month": ("month(ofyear|name|number|num|no)?|mm|monat|mois|mes|mês", 12),
    "week": ("(iso)?week(ofyear|number|num|no)?|wk|woche|kw|semaine|semana", 53),
    "day": ("day(ofmonth)?|dd|tag|jour|día|dia", 31),
    "weekday": ("weekday|dayofweek|dow|wday", 7),
    "yearday": ("dayofyear|doy|yday", 366),
    "hour": ("hour(ofday)?|hh|time(ofday)?|stunde|uhrzeit|heure|hora", 24),
    "minute": ("minute", 59),
    "second": ("second", 59),
    "step": ("t|ts|step|period|date|datetime|timestamp", 0),
}
_PART = re.compile("|".join(f"(?P<{part}>{names})" for part, (names, _) in _PARTS.items()))
_SHORT_PARTS = {"m": "month", "mo": "month", "mon": "month", "d": "day", "dy": "day", "h": "hour"}
_BESIDE_BINS = {"night", "weekend", "first", "yes"}  # Then "day", "second" or "no" is a bin too.
# The index of a table from pandas has no name.
_EPOCH = {"epoch", "time", "timestamp", "date", "datetime", "", "unnamed:0"}
_TIME = re.compile(r"date|time|epoch|unix|year|month|week|day|hour|period|yy|\b(ts|dt|at|when)\b")
_TIME_WORD = re.compile(r"\b(date|time|year|month|week|day|hour|minute|period)\b")
_ID = re.compile(
    r"(.+ )?([gu]u)?id|index|#|unnamed 0|(row|line|record|serial) ?(no|nr|num|number|index)"
)
_MAYBE_ID = re.compile("idx|key|code|row|line|record|serial|entry|no|nr|num|number|n|i|seq|rank")
_TOTAL = re.compile(r"(.+ )?(sub|grand)?totals?|total .+|(row )?sum|summe|gesamt|overall")
_RATIO = re.compile(
    r"(\D+ )?(%|pct|percent|percentage)( .+)?|.+ (share|rate|ratio)|(avg|average|mean|share) .+"
)
_ALL = re.compile("all (?!other)")
_NOTES = re.compile(r"\b(foot)?(note|remark|comment|flag|incomplete|partial)s?\b")
_HUMP, _WORD = re.compile("(?<=[a-z])(?=[A-Z])"), re.compile(r"[^\W_]+|[%#]")
_LEAST_UNIX = 3e8
_LEAST_ROWS = 4  # In fewer, counts such as 1, 2, 3 look like row numbers by chance.


class Column:
    """`numbers` is NaN where a cell holds none, and `filled` counts those that are not empty."""

    def __init__(self, place: int, name: str, numbers: Floats, filled: int) -> None:
        self.place, self.name, self.numbers, self.filled = place, name, numbers, filled
        self.least, self.has_gaps = float(np.fmin.reduce(numbers)), filled < len(numbers)
        # A bin with a mistyped count is still a bin, and its mistake is named later.
        self.is_numeric = 2 * np.count_nonzero(~np.isnan(numbers)) >= filled + self.has_gaps
        # Both "storeId" and "Store_ID" are the words "store id".
        self.words = " ".join(_WORD.findall(_HUMP.sub(" ", name).lower()))
        self.key = fold(name)
        self.names_epochs = self.key == "epoch" or (place == 0 and self.key in _EPOCH)
        part = named.lastgroup if (named := _PART.fullmatch(self.key)) else None
        if not part and _TIME_WORD.search(self.words) and len(numbers) >= _LEAST_ROWS:
            # "Week starting" goes one way, while counts such as "day pass" go up and down.
            part = "step" if set(np.sign(np.diff(numbers))) in ({1}, {-1}) else None
        self.part: str | None = part
        self.holds_times = False  # See `mark_times`.

    @property
    def numbers_rows(self) -> bool:
        if self.least not in (0, 1) or self.numbers.max() != self.least + len(self.numbers) - 1:
            return False
        return self.is_distinct and not np.any(self.numbers % 1)

    @property
    def is_distinct(self) -> bool:
        return len(np.unique(self.numbers)) == len(self.numbers)

    @property
    def is_regular(self) -> bool:
        """Whether most rows are the same step apart."""
        steps = np.diff(np.sort(self.numbers) if self.is_distinct else self.numbers)
        return not len(steps) or 2 * np.unique(steps, return_counts=True)[1].max() > len(steps)


def mark_times(columns: Sequence[Column], dated: Sequence[bool]) -> None:
    """`dated` tells which columns read as dates, Unix times apart: any number could be one."""
    numbers = np.array([column.numbers for column in columns])
    typical = float(np.quantile(np.append(numbers[numbers > 0], 1), 0.5, method="lower"))
    has_years = any(map(_holds_years, columns))
    for column, has_dates in zip(columns, dated, strict=True):
        if has_years and not column.part:
            column.part = "year" if _holds_years(column) else _SHORT_PARTS.get(column.key)
        column.holds_times = _holds_times(column, has_dates, typical)


def _holds_times(column: Column, has_dates: bool, typical: float) -> bool:
    """Tell digits that are times from counts, whose middle one in the whole file is `typical`."""
    least, is_unix = column.least, column.least >= _LEAST_UNIX
    if not (column.is_numeric and (has_dates or is_unix)):
        return has_dates
    is_named = column.names_epochs or column.part or _TIME.search(column.words)
    # Counts of six or seven digits pass for dates by chance, as large ones do for Unix times.
    if is_named or (has_dates and least > 10**7):
        return True
    if not (is_unix or str(least).startswith(("19", "20"))):
        return False
    if len(column.numbers) > 2 and column.is_distinct and column.is_regular:
        return True
    is_sorted = len(set(np.sign(np.diff(column.numbers))) - {0}) == 1
    return least > 10**4 * typical if is_unix else is_sorted and least > 10 * typical


def _holds_years(column: Column) -> bool:
    """Whether a column goes from year to year. One that stays at 2000 is likelier a count."""
    numbers = column.numbers
    if len(numbers) < 2 or not (1900 < column.least <= numbers.max() < 2100):
        return False
    return set(np.diff(numbers)) - {0} in (set(), {1}, {-1}) and bool(np.any(numbers != 2000))


def find_others(columns: Sequence[Column], may_ask: bool) -> dict[int, str]:
    """Return what each column that is not a bin holds, by its place."""
    names = {column.words for column in columns}
    # Short names may be codes, such as states with "ID" among them. Beside years, "m" is a month.
    has_codes = sum(len(name) <= 2 for name in names) > 4 and not any(map(_holds_years, columns))
    has_times = sum(bool(column.part or column.holds_times) for column in columns) > 1
    has_answers = bool(names & _BESIDE_BINS)
    others: dict[int, str] = {}
    for column in columns:
        is_code = has_codes and len(column.name) <= 2 and column.place > 0
        if holds := _plainly_holds(column):
            others[column.place] = holds
        elif is_code or (has_answers and not column.is_regular):
            continue
        elif _ID.fullmatch(column.words) or (
            _MAYBE_ID.fullmatch(column.words) and column.is_regular and not has_answers
        ):
            others[column.place] = "identifiers"
        elif column.part:
            if column.is_regular or (has_times and column.numbers.max() <= _PARTS[column.part][1]):
                others[column.place] = "times"
            elif may_ask and column.place == 0:
                raise InputError(
                    f"column {column.name[:40]!r} could hold epochs or counts; "
                    'name it "epoch", or name the bins with --columns'
                )
    return others | _derived([column for column in columns if column.place not in others])


def find_epochs(columns: Sequence[Column]) -> list[Column]:
    """Of the columns that count no bin, return those that together tell each row's epoch."""
    columns = [column for column in columns if column.filled]
    parts = {column.part: column for column in reversed(columns) if not column.holds_times}
    clock = [parts[part] for part in ("hour", "minute") if part in parts]
    if dated := [column for column in columns if column.holds_times]:
        # Digits that come first may be an identifier, so a column's name decides before its place.
        return [min(dated, key=lambda column: column.key not in _EPOCH), *clock]
    if {"year", "month", "day"} <= parts.keys() and parts["day"].is_numeric:
        return [parts["year"], parts["month"], parts["day"], *clock]
    if parts.keys() & _PARTS.keys() - {"quarter"} == {"year", "month"}:
        return [parts["year"], parts["month"]]
    if named := [column for column in columns if column.names_epochs]:
        return named[:1]
    numeric = [parts[part] for part in _PARTS if part in parts and parts[part].is_numeric]
    if "year" in parts and len(numeric) == len(parts.keys() - {None}):
        return numeric
    steps = (column for column in columns if column.part or column.numbers_rows)
    return [column for column in steps if column.is_distinct and not _wraps(column)][:1]


def _plainly_holds(column: Column) -> str | None:
    if not column.filled:
        return "empty"
    if column.holds_times or column.names_epochs or column.words.endswith(" date"):
        return "times"
    if not column.is_numeric or (column.has_gaps and _NOTES.search(column.words)):
        return "text"
    is_sure = len(column.numbers) >= _LEAST_ROWS or _TIME.search(column.words)
    return "row numbers" if is_sure and column.numbers_rows else None


def _derived(columns: list[Column]) -> dict[int, str]:
    """Find the columns that were worked out from the bins."""
    found: dict[int, str] = {}

    def set_apart(holds: str, suspects: list[Column], least_left: int = 1) -> None:
        """What most columns share, as "ok_total" and "failed_total" do, sets none apart."""
        if len(columns) - len(suspects) >= max(least_left, len(suspects)):
            found.update({column.place: holds for column in suspects})
            columns[:] = [column for column in columns if column.place not in found]

    set_apart("totals", [column for column in columns if _TOTAL.fullmatch(column.words)])
    set_apart("ratios", [column for column in columns if _RATIO.fullmatch(column.words)])
    fractions = [c for c in columns if 2 * np.count_nonzero(c.numbers % 1 > 0) > len(c.numbers)]
    set_apart("fractions", fractions, least_left=2)
    total = np.sum([column.numbers for column in columns], axis=0)
    if np.count_nonzero(total) > 1:
        set_apart("totals", [column for column in columns if _sums(column, total)], least_left=2)
    return found


def _sums(column: Column, total: Floats) -> bool:
    """Whether it is the sum of the others. "All users" may also count some who have no column."""
    excess = 2 * column.numbers - total
    return bool((excess >= 0 if _ALL.match(column.words) else excess == 0).all())


def _wraps(column: Column) -> bool:
    """Hours such as 22, 23, 0, 1 are in order already."""
    drops = np.count_nonzero(np.diff(column.numbers) < 0)
    return (
        column.part not in (None, "step") and drops == 1 and column.numbers[-1] < column.numbers[0]
    )
