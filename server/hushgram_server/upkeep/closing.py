"""Closes an epoch: its tally goes through the publisher and becomes a release."""

import logging
from dataclasses import dataclass

from hushgram_server import monitoring
from hushgram_server.publish.lanes import charge_lost, publish_tally
from hushgram_server.store import catalog, releases, tallies
from hushgram_server.store.catalog import Catalog, Served
from hushgram_server.store.database import Database, Session
from hushgram_server.store.releases import Stored
from hushgram_server.store.tallies import OpenTally

_log = logging.getLogger(__name__)


@dataclass(frozen=True, repr=False)
class _Inputs:
    served: Served
    open: OpenTally
    lane: bytes | None

    def same_as(self, other: "_Inputs") -> bool:
        """Tallies only grow, and a lane changes only with the mark."""
        return (self.served.metric, self.served.mark, self.open.epoch, self.open.reports) == (
            (other.served.metric, other.served.mark, other.open.epoch, other.open.reports)
        )


def close_oldest(database: Database, metrics: Catalog, metric_id: int, due: int) -> bool:
    """Close the oldest epoch with reports, unless it is after `due`. Say whether there was one."""
    with database.read() as session:
        early = _inputs(session, metrics.one(session, metric_id), due)
    if early is None:
        return False
    # Drafted outside the lock, so that uploads go on. A draft that is not committed is never seen.
    release, lane = _publish(early)
    with database.write() as session:
        inputs = _inputs(session, metrics.locked(session, metric_id), due)
        if inputs is None:  # Another replica was quicker.
            return False
        if not inputs.same_as(early):
            release, lane = _publish(inputs)
        # The release, the ledger and the mark stand or fall together.
        releases.add(session, metric_id, release)
        releases.save_lane(session, inputs.served, release.epoch, lane)
        catalog.update(session, metric_id, mark=release.epoch)
        tallies.remove(session, metric_id, release.epoch)
    name = inputs.served.metric.name
    monitoring.RELEASES.labels(name).inc()
    monitoring.REPORTS.labels(name).inc(release.reports)
    fields = {"metric": name, "epoch": release.epoch, "reports": release.reports}
    _log.info("released", extra={"fields": fields})
    return True


def _inputs(session: Session, served: Served, due: int) -> _Inputs | None:
    oldest = tallies.oldest(session, served.id)
    if oldest is None or oldest.epoch > due:
        return None
    return _Inputs(served, oldest, _lane(session, served, oldest.epoch))


def _lane(session: Session, served: Served, epoch: int) -> bytes | None:
    """Return the lane's state, charged for its newest epoch that a restore has lost since."""
    published, state = releases.lane(session, served, epoch)
    for loss in releases.losses(session, served.id):
        lost = loss.newest_in_lane(epoch, served.metric.stride)
        if lost is not None and (published is None or lost > published):
            state = charge_lost(served.metric, lost, state)
    return state


def _publish(inputs: _Inputs) -> tuple[Stored, bytes]:
    epoch, reports = inputs.open.epoch, inputs.open.reports
    made, lane = publish_tally(inputs.served.metric, epoch, inputs.open.tally, reports, inputs.lane)
    spent = float(made.epsilon_spent), float(made.window_spent)
    return Stored(epoch, reports, *spent, made.measurement, made.shares), lane
