"""The publisher's lanes, as `publish.saved` writes them."""

from typing import NamedTuple

from hushgram_server.store.database import Session
from hushgram_server.store.versions import Version


class SavedLane(NamedTuple):
    epoch: int | None  # The last epoch that the lane published.
    state: bytes | None


def load(session: Session, metric_id: int, version: Version, epoch: int) -> SavedLane:
    sql = "SELECT epoch, state FROM lanes WHERE metric = ? AND version = ? AND lane = ?"
    rows = session.execute(sql, metric_id, version.lanes, epoch % version.metric.stride)
    return SavedLane(*rows[0]) if rows else SavedLane(None, None)


def save(session: Session, metric_id: int, version: Version, epoch: int, state: bytes) -> None:
    session.execute(
        """INSERT INTO lanes (metric, version, lane, epoch, state) VALUES (?, ?, ?, ?, ?)
            ON CONFLICT (metric, version, lane)
            DO UPDATE SET epoch = excluded.epoch, state = excluded.state""",
        *(metric_id, version.lanes, epoch % version.metric.stride, epoch, state),
    )
