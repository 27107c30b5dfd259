"""Reads events for `replay`: each row has a time, a value, and perhaps a device and a group."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from hushgram_common.arrays import Floats, Ints
from hushgram_common.bins import NONE
from hushgram_common.clock import Epochs, format_time, to_datetime
from hushgram_common.errors import InputError
from hushgram_common.limits import MAX_LABEL_LENGTH
from hushgram_common.metrics import Metric
from hushgram_server.lab.tables.header import find_column
from hushgram_server.lab.tables.spelling import Cells, Speller, Spelling
from hushgram_server.lab.tables.table import Table, open_table

MAX_LABELS = 10_000
MAX_EPOCHS = 100_000
READING_STEPS = 5

_BATCH_ROWS = 500_000


class Columns(NamedTuple):
    time: str
    value: str
    device: str | None = None
    by: str | None = None


class Rows(NamedTuple):
    """Some or all of one epoch's events. A device's come together, and its last group last."""

    epoch: int
    values: Floats  # A number or a place in `Events.labels`. NaN is no value.
    devices: Ints | None  # From 0 to below `Events.devices`.
    groups: Floats | None  # A place in `Events.groups`, or NaN.


@contextmanager
def open_events(
    path: str | os.PathLike[str],
    columns: Columns,
    metric: Metric,
    spelling: Spelling,
    advance: Callable[[int], None],
) -> Iterator["Events"]:
    """The metric's labels do not matter. The steps given to `advance` add up to READING_STEPS."""
    names = {role: name for role, name in columns._asdict().items() if name is not None}
    with open_table(path, spelling.encoding, list(names.values())) as table:
        advance(1)
        places = {role: find_column(table.names, name) for role, name in names.items()}
        yield Events(table, Speller(table, spelling), places, metric, advance)


class Events:
    """A file's events by epoch. Of a device's rows in an epoch, a state keeps only the last."""

    def __init__(
        self,
        table: Table,
        speller: Speller,
        places: dict[str, int],
        metric: Metric,
        advance: Callable[[int], None],
    ) -> None:
        self._table, self._speller, self._place = table, speller, places
        self._kept, self._keeps_all = "true", metric.events
        kind, epochs = metric.kind, metric.epochs
        self.title_rows = table.header.row - 1 if table.header else 0
        self.rows = self._load(kind.takes_numbers)
        self.left_out = self._leave_out(NONE in kind.bins or metric.events)  # By what they lack.
        advance(1)
        time = speller.times(self._cells("time"), self._name("time"))
        advance(1)
        self.labels = [] if kind.takes_numbers else self._list_labels("value")
        if kind.takes_numbers:
            table.one(f"CREATE MACRO value_in(cell) AS {speller.numbers(self._cells('value'))}")
        table.one(f"CREATE MACRO time_in(cell) AS {time}")
        self.groups = self._list_labels("by") if "by" in places else []
        self.devices = self._number_devices() if "device" in places else 0
        advance(1)
        self.count = self._sort(epochs)
        self.epochs = self._check_epochs(epochs)
        advance(1)

    def batches(self) -> Iterator[Rows]:
        """Yield every event once, in the order of epochs."""
        start = 0
        while start < self.count:
            end = self._end_of_batch(start + _BATCH_ROWS)
            query = f"FROM events WHERE rowid >= {start} AND rowid < {end}"
            found = self._table.db.execute(query).fetchnumpy()
            epochs, start = np.asarray(found["epoch"]), end
            for first, end in pairwise([0, *(np.flatnonzero(np.diff(epochs)) + 1), len(epochs)]):
                cut: dict[str, Any] = {name: column[first:end] for name, column in found.items()}
                yield Rows(int(epochs[first]), cut["value"], cut.get("device"), cut.get("by"))

    def _end_of_batch(self, row: int) -> int:
        """Move a cut on to where the next device begins."""
        if not self._keeps_all or row >= self.count:
            return row
        last = self._table.one(f"SELECT epoch, device FROM events WHERE rowid = {row - 1}")
        query = "SELECT max(rowid) + 1 FROM events WHERE epoch = ? AND device = ?"
        return int(self._table.one(query, *last)[0])

    def _load(self, takes_numbers: bool) -> int:
        labelled = {"by"} if takes_numbers else {"by", "value"}  # "NA" is a label like any other.
        select = ", ".join(
            f'{"nfc_normalize" if role in labelled else "present"}(tidy(c{place})) AS "{role}"'
            for role, place in self._place.items()
        )
        rows = self._table.load("cells", select, list(self._place.values()))
        if not rows:
            raise InputError("the file has no rows under its header; add one for each event")
        return rows

    def _leave_out(self, keeps_no_value: bool) -> dict[str, int]:
        left_out: dict[str, int] = {}
        for role in self._place:
            if role == "by" or (role == "value" and keeps_no_value):
                continue  # Such a device still counts.
            query = f"SELECT count(*) FROM cells WHERE {self._kept} AND {role} IS NULL"
            if count := self._table.one(query)[0]:
                left_out[role] = count
                self._kept += f" AND {role} IS NOT NULL"
            if sum(left_out.values()) == self.rows:
                raise InputError(f"column {self._name(role)} is empty; choose another for --{role}")
        return left_out

    def _list_labels(self, role: str) -> list[str]:
        """Also define a macro, such as `value_in`, that gives a cell's place in the list."""
        cells, name, labels = self._cells(role), self._name(role), f"{role}_labels"
        # The estimate takes no memory, so a column of identifiers is refused at once.
        count = self._table.one(f"SELECT approx_count_distinct(cell) FROM ({cells.query})")[0]
        if count <= 10 * MAX_LABELS:
            distinct = f"SELECT DISTINCT cell FROM ({cells.query}) WHERE cell IS NOT NULL"
            places = "cell AS label, row_number() OVER (ORDER BY cell) - 1 AS place"
            count = self._table.create(labels, f"SELECT {places} FROM ({distinct})")
        if count > MAX_LABELS:
            raise InputError(
                f"column {name} has over {MAX_LABELS:,} distinct labels, which is too many; "
                "merge the rare ones into one"
                + ", or give --edges or --mean if they are numbers"
                * (role == "value")
            )
        if not count:
            raise InputError(f"column {name} is empty; choose another for --{role}")
        problem = f"is over {MAX_LABEL_LENGTH} characters long; shorten the labels"
        self._speller.refuse_first(cells, f"length(cell) > {MAX_LABEL_LENGTH}", problem)
        place = f"(SELECT place FROM {labels} WHERE label = cell)"
        self._table.one(f"CREATE MACRO {role}_in(cell) AS {place}")
        return list(self._table.one(f"SELECT list(label ORDER BY place) FROM {labels}")[0])

    def _number_devices(self) -> int:
        names = f"SELECT DISTINCT device AS name FROM cells WHERE {self._kept}"
        return self._table.create("devices", names)

    def _sort(self, epochs: Epochs) -> int:
        """Make the table `events`, and return its length."""
        roles = [role for role in ("value", "by") if role in self._place]
        read = [
            f"""coalesce({role}_in(cells."{role}"), 'nan'::DOUBLE) AS "{role}\"""" for role in roles
        ]
        # Of two rows at one moment the greater value counts, so that their order cannot matter.
        by_time = ", ".join(["time", *(f'NOT isnan("{role}"), "{role}"' for role in roles)])
        join, last, order = "", "", "epoch"
        if self.devices:
            join = "JOIN devices ON name = cells.device"
            read.append("devices.rowid AS device")
            if self._keeps_all:
                order = f"epoch, device, {by_time}" if self.groups else "epoch, device"
            else:
                later = f"lead(true) OVER (PARTITION BY epoch, device ORDER BY {by_time})"
                last = f"QUALIFY {later} IS NULL"
        rows = (
            f"SELECT time_in(time) AS time, {', '.join(read)} FROM cells {join} WHERE {self._kept}"
        )
        timed = f"SELECT {_epoch('time', epochs)} AS epoch, * FROM ({rows}) {last}"
        return self._table.create(
            "events", f"SELECT * EXCLUDE (time) FROM ({timed}) ORDER BY {order}"
        )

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
        columns = f'rowid AS row, {self._place[role]} AS col, "{role}" AS cell'
        return Cells(f"SELECT {columns} FROM cells WHERE {self._kept}", self.rows)

    def _name(self, role: str) -> str:
        return repr(self._table.names[self._place[role]][:40])


def _epoch(micros: str, epochs: Epochs) -> str:
    """`Epochs.at` in SQL, whose division rounds toward zero: so count from before any time."""
    length = epochs.seconds * 10**6
    before = 4 * 10**16 // length
    return f"(({micros} + {epochs.shift * 10**6 + before * length}) // {length} - {before})"
