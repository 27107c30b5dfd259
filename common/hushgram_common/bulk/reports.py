"""`reports.randomize`: the steps of one device, taken by many at once."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hushgram_common.bulk.base import FindBins, Some
from hushgram_common.bulk.decoys import fleet_of
from hushgram_common.bulk.ids import Words, device_numbers
from hushgram_common.bulk.rows import with_rows
from hushgram_common.errors import InputError
from hushgram_common.kinds.base import Batch
from hushgram_common.metrics import Metric


class Rows(NamedTuple):
    """Many devices: the value of each and, where they are known, its id's number and its group."""

    values: Batch
    ids: Words | None
    groups: Batch | None

    def take(self, some: Some) -> "Rows":
        ids = None if self.ids is None else self.ids[some]
        return Rows(self.values[some], ids, None if self.groups is None else self.groups[some])


def checked_rows(metric: Metric, encoded: Any, devices: Any, groups: Any, secret: bytes) -> Rows:
    if metric.by and groups is None:
        raise InputError(f'metric "{metric.name}" is split; give each value\'s group as `groups`')
    if groups is not None and not metric.by:
        raise InputError(f'metric "{metric.name}" has no `by`; leave out `groups`')
    rows = Rows(
        metric.kind.batch(encoded),
        None if devices is None else device_numbers(devices, secret),
        metric.by and metric.by.kind.batch(groups),
    )
    for name, what, column in (("devices", "ids", rows.ids), ("groups", "groups", rows.groups)):
        if column is not None and len(column) != len(rows.values):
            raise InputError(
                f"{name} has {len(column):,} {what} for {len(rows.values):,} values; give one each"
            )
    return rows


def randomize_many(metric: Metric, rows: Rows, secret: bytes) -> bytes:
    count = len(rows.values)
    fleet = fleet_of(metric, count, rows.ids, secret)
    slots_of = metric.kind.slots_of_many(rows.values, fleet)
    if metric.by:
        slots_of = _in_groups(slots_of, metric.kind.size, metric.by, rows, secret)
    payload = metric.oracle.bulk.perturb_lazily(count, slots_of)
    return with_rows(metric, fleet.rows, payload) if metric.kind.code else payload


def _in_groups(slots_of: FindBins, size: int, by: Metric, rows: Rows, secret: bytes) -> FindBins:
    fleet = fleet_of(by, len(rows.values), rows.ids, secret)
    groups = by.groups_kind.bins_of(rows.groups, fleet.dithers)

    def moved(some: Some) -> NDArray[np.uint16]:
        starts = size * fleet.mapped(groups[some], some).astype(np.uint16)
        return (slots_of(some).T + starts).T

    return moved
