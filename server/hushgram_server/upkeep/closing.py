"""Closes an epoch: its tally goes through the publisher and becomes a release."""

import logging

from hushgram_server.observe import monitoring
from hushgram_server.publish.lanes import charge_lost, publish_tally
from hushgram_server.store import catalog, releases, tallies
from hushgram_server.store.catalog import Catalog, Served
from hushgram_server.store.database import Database, Session
from hushgram_server.store.releases import Stored

_log = logging.getLogger(__name__)

_SLOTS_IN_A_COMMIT = 4_000  # An epoch's own overhead counts as a hundred.


def close_oldest(database: Database, metrics: Catalog, metric_id: int, due: int) -> bool:
    """Close the oldest epoch with reports, unless it is after `due`. Say whether there was one.

    The release, the ledger and the mark are committed together. The noise is drawn under the lock
    too: if replicas raced, the quicker outcome of the test for change would win more often.
    """
    closed: list[Stored] = []
    with database.write() as session:
        served = metrics.locked(session, metric_id)
        # After an outage, a backlog of small epochs shares a commit.
        for _ in range(max(1, _SLOTS_IN_A_COMMIT // (served.metric.kind.size + 100))):
            oldest = tallies.oldest(session, metric_id)
            if oldest is None or oldest.epoch > due:
                break
            closed.append(_close(session, served, oldest))
    for release in closed:
        name = served.metric.name
        monitoring.RELEASES.labels(name).inc()
        monitoring.REPORTS.labels(name).inc(release.reports)
        fields = {"metric": name, "epoch": release.epoch, "reports": release.reports}
        _log.info("released", extra={"fields": fields})
    return bool(closed)


def _close(session: Session, served: Served, oldest: tallies.OpenTally) -> Stored:
    epoch, reports = oldest.epoch, oldest.reports
    lane = _lane(session, served, epoch)
    made, lane = publish_tally(served.metric, epoch, oldest.tally, reports, lane)
    spent = float(made.epsilon_spent), float(made.window_spent)
    release = Stored(epoch, reports, *spent, made.measurement, made.shares)
    releases.add(session, served.id, release)
    releases.save_lane(session, served, epoch, lane)
    catalog.update(session, served.id, mark=epoch)
    tallies.remove(session, served.id, epoch)
    return release


def _lane(session: Session, served: Served, epoch: int) -> bytes | None:
    """Return the lane's state, charged for its newest epoch that a restore has lost since."""
    published, state = releases.lane(session, served, epoch)
    for loss in releases.losses(session, served.id):
        lost = loss.newest_in_lane(epoch, served.metric.stride)
        if lost is not None and (published is None or lost > published):
            state = charge_lost(served.metric, lost, state)
    return state
