"""Reads events for `replay`: each row has a time, a value, and perhaps a device."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from hushgram_common.arrays import Floats, Ints
from hushgram_common.bins import NONE
from hushgram_common.clock import Epochs, format_time, to_datetime
from hushgram_common.errors import InputError
from hushgram_common.kinds import Kind
from hushgram_common.limits import MAX_LABEL_LENGTH
from hushgram_server.lab.tables.header import find_column
from hushgram_server.lab.tables.spelling import Cells, Speller, Spelling
from hushgram_server.lab.tables.table import Table, open_table

MAX_LABELS = 10_000
MAX_EPOCHS = 100_000
READING_STEPS = 5

_BATCH_ROWS = 500_000
_LABEL_PLACE = "(SELECT place FROM labels WHERE label = cell)"


class Columns(NamedTuple):
    time: str
    value: str
    device: str | None = None


class Batch(NamedTuple):
    """Some or all of one epoch's events."""

    epoch: int
    values: Floats  # A number or a place in `Events.labels`. NaN is no value.
    devices: Ints  # From 0 to below `Events.devices`. Empty if no column names them.


@contextmanager
def open_events(
    path: str | os.PathLike[str],
    columns: Columns,
    kind: Kind,
    epochs: Epochs,
    spelling: Spelling,
    advance: Callable[[int], None],
) -> Iterator["Events"]:
    """The steps given to `advance` add up to READING_STEPS."""
    names = {role: name for role, name in columns._asdict().items() if name is not None}
    with open_table(path, spelling.encoding, list(names.values())) as table:
        advance(1)
        places = {role: find_column(table.names, name) for role, name in names.items()}
        yield Events(table, Speller(table, spelling), places, kind, epochs, advance)


class Events:
    """A file's events by epoch. Of a device's rows in one epoch, only the last is an event."""

    def __init__(
        self,
        table: Table,
        speller: Speller,
        places: dict[str, int],
        kind: Kind,
        epochs: Epochs,
        advance: Callable[[int], None],
    ) -> None:
        self._table, self._speller, self._place = table, speller, places
        self._kept = "true"
        self.title_rows = table.header.row - 1 if table.header else 0
        self.rows = self._load(kind.takes_numbers)
        self.left_out = self._leave_out(NONE in kind.bins)  # The number of rows, by what they lack.
        advance(1)
        time = speller.times(self._cells("time"), self._name("time"))
        advance(1)
        self.labels = [] if kind.takes_numbers else self._list_labels()
        value = _LABEL_PLACE if self.labels else speller.numbers(self._cells("value"))
        table.one(f"CREATE MACRO time_in(cell) AS {time}; CREATE MACRO value_in(cell) AS {value}")
        self.devices = self._number_devices() if "device" in places else 0
        advance(1)
        self.count = self._sort(epochs)
        self.epochs = self._check_epochs(epochs)
        advance(1)

    def batches(self) -> Iterator[Batch]:
        """Yield every event once, in the order of epochs."""
        for start in range(0, self.count, _BATCH_ROWS):
            query = f"FROM events WHERE rowid >= {start} AND rowid < {start + _BATCH_ROWS}"
            columns = self._table.db.execute(query).fetchnumpy()
            epochs, values = np.asarray(columns["epoch"]), np.asarray(columns["value"])
            devices = np.asarray(columns.get("device", ()), np.int64)
            for first, end in pairwise([0, *(np.flatnonzero(np.diff(epochs)) + 1), len(epochs)]):
                yield Batch(int(epochs[first]), values[first:end], devices[first:end])

    def _load(self, takes_numbers: bool) -> int:
        cells = {role: f"present(tidy(c{place}))" for role, place in self._place.items()}
        if not takes_numbers:  # "NA" is a label like any other.
            cells["value"] = f"nfc_normalize(tidy(c{self._place['value']}))"
        select = ", ".join(f"{cell} AS {role}" for role, cell in cells.items())
        rows = self._table.load("cells", select, list(self._place.values()))
        if not rows:
            raise InputError("the file has no rows under its header; add one for each event")
        return rows

    def _leave_out(self, keeps_no_value: bool) -> dict[str, int]:
        left_out: dict[str, int] = {}
        for role in self._place:
            if role == "value" and keeps_no_value:
                continue  # No value is a bin of its own.
            query = f"SELECT count(*) FROM cells WHERE {self._kept} AND {role} IS NULL"
            if count := self._table.one(query)[0]:
                left_out[role] = count
                self._kept += f" AND {role} IS NOT NULL"
            if sum(left_out.values()) == self.rows:
                raise InputError(f"column {self._name(role)} is empty; choose another for --{role}")
        return left_out

    def _list_labels(self) -> list[str]:
        cells, name = self._cells("value"), self._name("value")
        # The estimate takes no memory, so a column of identifiers is refused at once.
        count = self._table.one(f"SELECT approx_count_distinct(cell) FROM ({cells.query})")[0]
        if count <= 10 * MAX_LABELS:
            distinct = f"SELECT DISTINCT cell FROM ({cells.query}) WHERE cell IS NOT NULL"
            places = "cell AS label, row_number() OVER (ORDER BY cell) - 1 AS place"
            count = self._table.create("labels", f"SELECT {places} FROM ({distinct})")
        if count > MAX_LABELS:
            raise InputError(
                f"column {name} has over {MAX_LABELS:,} distinct labels, which is too many; "
                "merge the rare ones into one, or give --edges or --mean if they are numbers"
            )
        if not count:
            raise InputError(f"column {name} is empty; choose another for --value")
        problem = f"is over {MAX_LABEL_LENGTH} characters long; shorten the labels"
        self._speller.refuse_first(cells, f"length(cell) > {MAX_LABEL_LENGTH}", problem)
        return list(self._table.one("SELECT list(label ORDER BY place) FROM labels")[0])

    def _number_devices(self) -> int:
        names = f"SELECT DISTINCT device AS name FROM cells WHERE {self._kept}"
        return self._table.create("devices", names)

    def _sort(self, epochs: Epochs) -> int:
        """Make the table `events`, and return its length."""
        device, join, last = "", "", ""
        if self.devices:
            device, join = ", devices.rowid AS device", "JOIN devices ON name = cells.device"
            # Of two rows at one moment the greater value counts, so that their order cannot matter.
            last = """QUALIFY lead(true) OVER (
                PARTITION BY epoch, device ORDER BY time, NOT isnan(value), value) IS NULL"""
        cells = f"SELECT time AS t, value AS v{device} FROM cells {join} WHERE {self._kept}"
        read = "time_in(t) AS time, coalesce(value_in(v), 'nan'::DOUBLE) AS value, * EXCLUDE (t, v)"
        timed = f"SELECT {_epoch('time', epochs)} AS epoch, * FROM (SELECT {read} FROM ({cells}))"
        query = f"SELECT * EXCLUDE (time) FROM ({timed} {last}) ORDER BY epoch"
        return self._table.create("events", query)

    def _check_epochs(self, epochs: Epochs) -> range:
        first, mean, last = self._table.one("SELECT min(epoch), avg(epoch), max(epoch) FROM events")
        if last - first >= MAX_EPOCHS:
            stray = first if mean - first > last - mean else last
            ends = [format_time(to_datetime(epochs.start(epoch)))[:10] for epoch in (first, last)]
            self._speller.refuse_first(
                self._cells("time"),
                f"{_epoch('time_in(cell)', epochs)} = {stray}",
                f"makes {last - first + 1:,} epochs from {ends[0]} to {ends[1]}, and the limit is "
                f"{MAX_EPOCHS:,}; mend it if it is a stray time, or choose a longer --epoch",
            )
        return range(first, last + 1)

    def _cells(self, role: str) -> Cells:
        columns = f"rowid AS row, {self._place[role]} AS col, {role} AS cell"
        return Cells(f"SELECT {columns} FROM cells WHERE {self._kept}", self.rows)

    def _name(self, role: str) -> str:
        return repr(self._table.names[self._place[role]][:40])


def _epoch(micros: str, epochs: Epochs) -> str:
    """`Epochs.at` in SQL, whose division rounds toward zero: so count from before any time."""
    length = epochs.seconds * 10**6
    before = 4 * 10**16 // length
    return f"(({micros} + {epochs.shift * 10**6 + before * length}) // {length} - {before})"
