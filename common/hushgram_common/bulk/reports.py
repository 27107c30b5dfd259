"""`reports.randomize`: the steps of one device, taken by many at once."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hushgram_common.arrays import Ints
from hushgram_common.bulk.base import Some
from hushgram_common.bulk.decoys import KnownDevices, NewDevices, device_numbers
from hushgram_common.bulk.elements import as_numbers
from hushgram_common.errors import InputError
from hushgram_common.metrics import Metric


def randomize_many(
    metric: Metric, encoded: ArrayLike, devices: ArrayLike | None, secret: bytes | None
) -> bytes:
    values, ids = checked_rows(encoded, devices)
    fleet: KnownDevices | NewDevices = NewDevices(metric, len(values))
    if metric.decoys and ids is not None:
        fleet = KnownDevices(metric, ids, secret)
    bins = metric.kind.bins_of(values, fleet.dithers)
    slots = np.asarray(metric.kind.slots)

    def slots_of(some: Some) -> Ints:
        return slots.take(fleet.mapped(bins[some], some))

    if metric.decoys:
        return metric.oracle.bulk.perturb_lazily(len(bins), slots_of)
    return metric.oracle.perturb(slots.take(bins))


def checked_rows(
    encoded: ArrayLike, devices: ArrayLike | None = None
) -> tuple[NDArray[Any], NDArray[np.uint64] | None]:
    """Return the values and the ids' numbers. Those numbers are ids of the same devices."""
    values = as_numbers(encoded, "encoded")
    if values.ndim != 1:
        raise InputError("encoded must be a flat array, with one number for each device")
    if devices is None:
        return values, None
    ids = device_numbers(devices)
    if len(ids) != len(values):
        raise InputError(f"devices has {len(ids):,} ids for {len(values):,} values; give one each")
    return values, ids
