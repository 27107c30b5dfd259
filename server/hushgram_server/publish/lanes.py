"""The publisher as the server uses it: a metric's tally in, a release and a saved lane out.

A device touches only epochs that are equal modulo the stride, so each such lane has its own ledger.
"""

from dataclasses import replace

import numpy as np

from hushgram_common.arrays import Ints
from hushgram_common.metrics import Metric, exact
from hushgram_common.randomness import random_bytes
from hushgram_server.publish.lane import Lane, Publication
from hushgram_server.publish.laplace import Source
from hushgram_server.publish.measurement import Measurement
from hushgram_server.publish.saved import load_lane, save_lane
from hushgram_server.publish.terms import ONE_TALLY_SENSITIVITY, Terms

__all__ = ["Publication", "charge_lost", "publish_in_lane", "publish_tally"]


def publish_tally(
    metric: Metric, epoch: int, tally: Ints, reports: int, lane: bytes | None
) -> tuple[Publication, bytes]:
    """Release an epoch that has reports. `lane` is the saved lane `epoch % metric.stride`."""
    loaded = load_lane(lane)
    publication = publish_in_lane(metric, epoch, tally, reports, loaded, random_bytes)
    return publication, save_lane(loaded)


def charge_lost(metric: Metric, epoch: int, lane: bytes | None) -> bytes:
    """Charge a lane's whole budget to an epoch whose real spending is no longer known."""
    loaded = load_lane(lane)
    loaded.ledger.exhaust(int(epoch) // metric.stride, exact(metric.publish_epsilon))
    return save_lane(loaded)


def publish_in_lane(
    metric: Metric, epoch: int, tally: Ints, reports: int, lane: Lane, source: Source
) -> Publication:
    terms, turn, reports = Terms.of(metric), int(epoch) // metric.stride, int(reports)
    tally = np.asarray(tally, np.int64)[np.asarray(metric.kind.slots)]
    if terms.sensitivity == ONE_TALLY_SENSITIVITY:
        return _mirrored(lane.publish(terms, turn, tally[1:], reports, source))
    if lane.previous and (known := lane.previous.published.size) < tally.size:
        lane.previous.insert_bins(known - 2, tally.size - known)  # Before `other` and `none`.
    return lane.publish(terms, turn, tally, reports, source)


def _mirrored(one: Publication) -> Publication:
    """Give a flag or a mean its first slot, which is whatever the second leaves."""
    both = replace(one, shares=np.append(1 - one.shares, one.shares))
    if not (measured := one.measurement):
        return both
    shares = np.append(1 - measured.shares, measured.shares)
    variance = np.repeat(measured.added_variance, 2)
    return replace(both, measurement=Measurement(measured.reports, shares, variance))
