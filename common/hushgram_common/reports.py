"""From encoded values to randomized reports: a device's way, and a whole fleet's."""

from __future__ import annotations

from typing import TYPE_CHECKING

from hushgram_common.decoys import check_secret, lifelong_bin, lifelong_dither
from hushgram_common.draws import fraction
from hushgram_common.metrics import Metric

if TYPE_CHECKING:
    from numpy.typing import ArrayLike


def randomize_one(metric: Metric, encoded: float, secret: bytes) -> bytes:
    """Return a device's report of a number that `metric.kind.encode` gave."""
    kind = metric.kind
    if metric.decoys:
        check_secret(secret)
        own = kind.bin_of(encoded, lifelong_dither(metric, secret))
        reported = lifelong_bin(metric, own, secret)
    else:
        reported = kind.bin_of(encoded, fraction())
    return metric.oracle.perturb_one(kind.slots[reported])


def randomize(
    metric: Metric,
    encoded: ArrayLike,
    devices: ArrayLike | None = None,
    secret: bytes | None = None,
) -> bytes:
    """Return one packed report for each such number, with the law of `randomize_one`.

    `devices` has an id for each, an int or a string. An id keeps its lifelong map and dither for as
    long as the `secret` lasts, which by default is this process. Without ids, each is a new device.
    """
    from hushgram_common.bulk.reports import randomize_many

    return randomize_many(metric, encoded, devices, secret)
