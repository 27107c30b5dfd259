"""`reports.randomize`: the steps of one device, taken by many at once."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hushgram_common.bulk.decoys import fleet_of, fleet_secret
from hushgram_common.bulk.elements import as_numbers
from hushgram_common.bulk.ids import Words, device_numbers
from hushgram_common.errors import InputError
from hushgram_common.metrics import Metric


def randomize_many(
    metric: Metric, encoded: ArrayLike, devices: ArrayLike | None, secret: bytes | None
) -> bytes:
    secret = fleet_secret(secret)
    values, ids = checked_rows(encoded, devices, secret)
    kind, fleet = metric.kind, fleet_of(metric, len(values), ids, secret)
    bins = kind.bins_of(values, fleet.dithers)
    slots = np.asarray(kind.slots, np.uint16)
    bins_are_slots = np.array_equal(slots, np.arange(len(slots)))

    def in_slots(places: NDArray[Any]) -> NDArray[Any]:
        return places if bins_are_slots else slots.take(places)

    if not metric.decoys:
        return metric.oracle.perturb(in_slots(bins))
    return metric.oracle.bulk.perturb_lazily(
        len(bins), lambda some: in_slots(fleet.mapped(bins[some], some))
    )


def checked_rows(
    encoded: ArrayLike, devices: ArrayLike | None, secret: bytes
) -> tuple[NDArray[Any], Words | None]:
    """Return the values and the ids' numbers. Those numbers are ids of the same devices."""
    values = as_numbers(encoded, "encoded")
    if values.ndim != 1:
        raise InputError("encoded must be a flat array, with one number for each device")
    if devices is None:
        return values, None
    ids = device_numbers(devices, secret)
    if len(ids) != len(values):
        raise InputError(f"devices has {len(ids):,} ids for {len(values):,} values; give one each")
    return values, ids
