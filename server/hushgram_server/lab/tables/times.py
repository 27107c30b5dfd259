"""The spellings of a time, as formats for DuckDB to try on the text in `cell`."""

from collections.abc import Collection

# A space stands for any punctuation. %y comes before %Y, which would take 13 for the year 13.
_DATES = {
    "year-first": ["%y %m %d", "%Y %m %d", "%Y %b %d"],
    "day-first": ["%d %m %y", "%d %m %Y", "%d %b %y", "%d %b %Y"],
    "month-first": ["%m %d %y", "%m %d %Y", "%b %d %y", "%b %d %Y"],
}
_CLOCKS = ["", " %X", " %H:%M", " %X %n", " %H", " %H %M", " %H %M %S", ":%X"]
_CLOCKS += [" %I:%M:%S %p", " %I:%M %p", " %I:%M:%S %n %p", " %I %p"]
_FORMATS = {name: [d + clock for clock in _CLOCKS for d in dates] for name, dates in _DATES.items()}
_FORMATS["month-first"].append("%b %d %X %Y")  # C's ctime.
_FORMATS["year-month"] = ["%Y %m", "%YM%m", "%Y %b", "%b %Y", "%m %Y"]
_FORMATS["year-week"] = [f"%G{w}%V{day}" for day in ("", " %u", "%u") for w in (" W", "W", " ")]
# These are all digits, so each field must have its full width: two, or as _FIELDS says.
_COMPACT = {
    "year-first": ["%Y%m%d", "%Y%m%d%H%M%S", "%Y%m%d%H%M", "%Y%m%d%H%M%S%n", "%y%m%d"],
    "day-first": ["%d%m%Y", "%d%m%Y%H%M%S", "%d%m%Y%H%M", "%d%m%Y%H", "%d%m%y"],
    "month-first": ["%m%d%Y", "%m%d%Y%H%M%S", "%m%d%Y%H%M", "%m%d%Y%H", "%m%d%y"],
    "year-month": ["%Y%m"],
    "year-week": ["%G%V"],
    "date-hour": ["%Y%m%d%H"],
    "year-day": ["%Y%j", "%Y%j%H%M", "%Y%j%H%M%S"],
    "%y%m%d%H%M": ["%y%m%d%H%M"],
}
_YEAR = r"(19|20)\d\d"
_FIELDS = {"Y": _YEAR, "G": _YEAR, "j": r"-?\d{3}", "H": r"[T_ -]?\d\d", "n": r"\.?\d{2,9}"}
_FIELDS["M"] = _FIELDS["S"] = r":?\d\d"
# The formats with spaces are tried only on such text: 9/3/13 is not in 2009, nor 2013.5 in May.
_DATE = r".*(\D\d+\D+\d|[A-Za-z]).*"
_SHAPES = {"year-first": rf"\D*\d\d{_DATE}", "year-week": rf"{_YEAR}([- ]?W.*|[-/ ]\d\d?)"}
_SHAPES["year-month"] = rf"{_YEAR}([-/ M]\w+|\.\d\d)|\w+[-/., ]+{_YEAR}"
# Small numbers could be any of these, so they are read only when the user says which.
_COUNTED = {
    "seconds": "with_point(cell) * 1e6",
    "milliseconds": "with_point(cell) * 1e3",
    "spreadsheet": "epoch_us(try(TIMESTAMP '1899-12-30' + "
    "to_seconds(round(any_number(cell) * 86400)))::TIMESTAMPTZ)",
}
ANY_NUMBER = {"unix", *_COUNTED}  # These readings take counts for times too.
CHOICES = {*_COMPACT, *ANY_NUMBER}

_OFFSET = r"[-+]\d\d?(?::?\d\d)?"
_PLACE = r"[a-z]+/[a-z][\w/+-]+"
# The end of a clock, a zone, and ctime's year. BST names several zones, so it can only be a remark.
_ZONE = (
    r"(?i)((?::\d\d|\d{8}[T_ ]?\d\d)[\d.,]*|[ap]\.?m\b\.?) ?(?:UTC|GMT|\[)?? ?"
    rf"(Z|UTC|GMT|{_OFFSET}|{_PLACE})(?:\]| ?[ (\[][a-z][^\d]*?)?( \d{{4}})?$"
)
_LOCAL = rf"regexp_replace(cell, '{_ZONE}', '\1\3')"
# What formats do not take: a weekday, "at", the end of "21st" or of "January", and ISO 8601's T.
_FILLERS = (
    r"(?i)^(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*| at |(\d)(?:st|nd|rd|th|t)|([ap])\.?(m)\b"
    r"|(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
)


def readings(
    choice: str | None, usual: Collection[str] = (), weekly: bool = False
) -> dict[str, str]:
    """Each way to read a column, or the chosen one, as SQL that gives microseconds since 1970.

    A format that fails is slow, so the `usual` ones go first. `weekly` lets 2024-05 be a week.
    """
    found = {name: _reading(name, usual) for name in _COMPACT}
    if not (weekly or choice == "year-week"):
        found["year-week"] = _if_like("cell", r".*W.*|[\d.]+", found["year-week"])
    # From 1979 to 2286, the size of a Unix time tells its unit.
    number = "try_cast(replace(cell, ',', '.') AS DOUBLE)"
    units = (f"WHEN {number} BETWEEN 3e{n} AND 1e{n + 2} THEN 1e{14 - n}" for n in (8, 11, 14, 17))
    rounded = "'E+' IN cell AND length(cell) < 12"  # Excel saves 1.70511E+12, which is hours off.
    found["unix"] = f"floor({number} * CASE WHEN {rounded} THEN NULL {' '.join(units)} END)"
    if choice is None:
        found["year-first"] = f"coalesce({_ISO}, {found['year-first']})"
    elif choice in CHOICES:
        found = {choice: f"coalesce({_ISO}, {(found | _COUNTED)[choice]})"}
    else:  # The user's own format, which the SQL variable `pattern` holds.
        time = _micros("try_strptime(cell, getvariable('pattern'))")
        zones = rf"(?i).*((UTC|GMT)([^-+].*)?|{_PLACE}.*)"  # DuckDB would take BST for Bangladesh.
        found = {choice: _if_like("cell", zones, time) if "%Z" in choice else time}
    return {name: f"in_range({reading})" for name, reading in found.items()}


def usual_formats(sample: str) -> str:
    """A query for the formats that read one of the cells, with NULL for each of the others."""
    forms = [form for forms in _FORMATS.values() for form in forms]
    hits = (f"if(max(year(try_strptime(text, '{form}'))) > 999, '{form}', NULL)" for form in forms)
    return f"SELECT {', '.join(hits)} FROM (SELECT {_words(_LOCAL)} AS text {sample})"


def _reading(name: str, usual: Collection[str]) -> str:
    times = []
    for form in _COMPACT[name]:
        shape = "".join(_FIELDS.get(field, r"\d\d") for field in form[1::2]) + r"(\.0)?"
        digits = r"regexp_replace(text, '\.0$|\D', '', 'g')"
        times.append(_if_like("text", shape, f"try_strptime({digits}, '{form}')::TIMESTAMP"))
    if name in _FORMATS:
        forms = sorted(_FORMATS[name], key=lambda form: form not in usual)
        time = f"try_strptime({_words('text')}, {forms})::TIMESTAMP"
        times.append(_if_like("text", _SHAPES.get(name, _DATE), time))
    local = f"list_transform([{_LOCAL}], lambda text: coalesce({', '.join(times)}))[1]"
    if name == "year-week":  # Not every year has a week 53.
        local = f"if(cell ^@ isoyear({local})::VARCHAR, {local}, NULL)"
    zone = f"' ' || upper(regexp_extract(cell, '{_ZONE}', 2))"
    zone = f"replace(replace(replace({zone}, ' Z', 'Z'), ' +', ' GMT+'), ' -', ' GMT-')"
    return _micros(f"{local}::VARCHAR || {zone}")


def _words(text: str) -> str:
    text = rf"regexp_replace({text}, '{_FILLERS}', '\1 \2\3\4 ', 'g')"
    text = f"replace(replace(replace({text}, '-', ' '), '/', ' '), '.', ' ')"
    return rf"regexp_replace({text}, '[,_\x{{a0}}\x{{202f}}]', ' ', 'g')"


def _if_like(text: str, shape: str, value: str) -> str:
    return f"CASE WHEN regexp_full_match({text}, '{shape}') THEN {value} END"


def _micros(time: str) -> str:
    return f"epoch_us(try_cast({time} AS TIMESTAMPTZ))"


# The commonest spelling takes DuckDB's fastest path.
_ISO = _if_like("cell", r"\d{4}-\d\d-\d\d([T ][\d:.]+(Z|[-+][\d:]+| UTC)?)?", _micros("cell"))
