"""Closes an epoch: its tally goes through the publisher and becomes a release."""

import logging

from hushgram_server import monitoring
from hushgram_server.publish.lanes import charge_lost, publish_tally
from hushgram_server.store import catalog, releases, tallies
from hushgram_server.store.catalog import Catalog, Served
from hushgram_server.store.database import Database, Session

_log = logging.getLogger(__name__)


def close_oldest(database: Database, metrics: Catalog, metric_id: int, due: int) -> bool:
    """Close the oldest epoch with reports, unless it is after `due`. Say whether there was one.

    The release, the ledger and the mark are committed together. The noise is drawn under the lock
    too: if replicas raced, the quicker outcome of the test for change would win more often.
    """
    with database.write() as session:
        served = metrics.locked(session, metric_id)
        oldest = tallies.oldest(session, metric_id)
        if oldest is None or oldest.epoch > due:
            return False
        metric, epoch, reports = served.metric, oldest.epoch, oldest.reports
        lane = _lane(session, served, epoch)
        made, lane = publish_tally(metric, epoch, oldest.tally, reports, lane)
        spent = float(made.epsilon_spent), float(made.window_spent)
        release = releases.Stored(epoch, reports, *spent, made.measurement, made.shares)
        releases.add(session, metric_id, release)
        releases.save_lane(session, served, epoch, lane)
        catalog.update(session, metric_id, mark=epoch)
        tallies.remove(session, metric_id, epoch)
    monitoring.RELEASES.labels(metric.name).inc()
    monitoring.REPORTS.labels(metric.name).inc(reports)
    fields = {"metric": metric.name, "epoch": epoch, "reports": reports}
    _log.info("released", extra={"fields": fields})
    return True


def _lane(session: Session, served: Served, epoch: int) -> bytes | None:
    """Return the lane's state, charged for its newest epoch that a restore has lost since."""
    published, state = releases.lane(session, served, epoch)
    for loss in releases.losses(session, served.id):
        lost = loss.newest_in_lane(epoch, served.metric.stride)
        if lost is not None and (published is None or lost > published):
            state = charge_lost(served.metric, lost, state)
    return state
