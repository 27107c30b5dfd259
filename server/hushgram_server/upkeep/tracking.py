"""Runs the tracker on committed releases, and so makes them readable.

The tracker is deterministic. A restart, or another replica, loads the last checkpoint and feeds it
the releases since, which leads to the same estimates.
"""

from dataclasses import dataclass

from hushgram_common.metrics import Metric
from hushgram_server.publish.mixture import Mixture
from hushgram_server.store import catalog, checkpoints, releases
from hushgram_server.store.catalog import Catalog, Served
from hushgram_server.store.database import Database, Session
from hushgram_server.store.releases import Stored
from hushgram_server.track.estimate import Estimate
from hushgram_server.track.tracker import Tracker

_RELEASES_BETWEEN_CHECKPOINTS = 16


@dataclass
class _Running:
    tracker: Tracker
    epoch: int  # It has seen every release up to here.
    unsaved: int = 0

    def update(self, metric: Metric, release: Stored) -> Estimate:
        self.unsaved += 1
        mixture = Mixture.of(metric, release.measurement) if release.measurement else None
        return self.tracker.update(release.epoch, metric.kind.bins, mixture)


class Tracking:
    def __init__(self, database: Database, metrics: Catalog) -> None:
        self._database = database
        self._metrics = metrics
        self._running: dict[int, _Running] = {}

    def step(self, metric_id: int) -> None:
        """Track one page of releases."""
        # It is put back only if all goes well, so it is never ahead of what is committed.
        running = self._running.pop(metric_id, None)
        with self._database.read() as session:
            served = self._metrics.one(session, metric_id)
            if running is None or running.epoch < served.checkpoint_epoch:
                running = _resume(session, served)
            page = releases.page(session, served, range(running.epoch + 1, served.mark + 1))
        estimates = {release.epoch: running.update(served.metric, release) for release in page}
        running.epoch = page[-1].epoch if len(page) == releases.page_size(served) else served.mark
        if running.epoch > served.readable:
            self._commit(metric_id, estimates, running.epoch)
        if running.epoch == served.mark and running.unsaved >= _RELEASES_BETWEEN_CHECKPOINTS:
            state = running.tracker.to_bytes()
            checkpoints.save(self._database, self._metrics, metric_id, running.epoch, state)
            running.unsaved = 0
        self._running[metric_id] = running

    def _commit(self, metric_id: int, estimates: dict[int, Estimate], through: int) -> None:
        with self._database.write() as session:
            readable = self._metrics.locked(session, metric_id).readable
            for epoch, estimate in estimates.items():
                if epoch > readable:  # Otherwise it was made before, and it never changes.
                    releases.add_estimate(session, metric_id, epoch, estimate)
            catalog.update(session, metric_id, readable=max(readable, through))
            releases.expire(session, self._metrics.one(session, metric_id))


def _resume(session: Session, served: Served) -> _Running:
    seconds = served.metric.epochs.seconds
    tracker = Tracker.from_bytes(checkpoints.load(session, served), seconds)
    return _Running(tracker or Tracker(served.metric.kind.bins, seconds), served.checkpoint_epoch)
