"""The tracker's saved state. It can be large, so it is written in parts between other commits."""

import os

from hushgram_server.store import catalog
from hushgram_server.store.catalog import Catalog, Served
from hushgram_server.store.database import Database, Session

_PART_BYTES = 2**20


def load(session: Session, served: Served) -> bytes:
    """Return the state after `served.checkpoint_epoch`, or nothing if none was saved."""
    sql = "SELECT data FROM checkpoints WHERE metric = ? AND checkpoint = ? ORDER BY part"
    return b"".join(data for (data,) in session.execute(sql, served.id, served.checkpoint))


def save(database: Database, metrics: Catalog, metric_id: int, epoch: int, state: bytes) -> None:
    checkpoint = 1 + int.from_bytes(os.urandom(7))
    for part, start in enumerate(range(0, len(state), _PART_BYTES)):
        with database.write() as session:
            session.execute(
                "INSERT INTO checkpoints VALUES (?, ?, ?, ?, ?)",
                *(metric_id, checkpoint, part, epoch, state[start : start + _PART_BYTES]),
            )
    with database.write() as session:
        # Parts are deleted only up to the current checkpoint's epoch, so a newer one is whole.
        if epoch > metrics.locked(session, metric_id).checkpoint_epoch:
            catalog.update(session, metric_id, checkpoint=checkpoint, checkpoint_epoch=epoch)
    while _delete_one_stale_part(database, metrics, metric_id):
        pass


def _delete_one_stale_part(database: Database, metrics: Catalog, metric_id: int) -> bool:
    with database.write() as session:
        served = metrics.one(session, metric_id)
        stale = session.execute(
            """SELECT checkpoint, part FROM checkpoints
                WHERE metric = ? AND checkpoint <> ? AND epoch <= ? LIMIT 1""",
            *(metric_id, served.checkpoint, served.checkpoint_epoch),
        )
        for checkpoint, part in stale:
            sql = "DELETE FROM checkpoints WHERE metric = ? AND checkpoint = ? AND part = ?"
            session.execute(sql, metric_id, checkpoint, part)
    return bool(stale)
