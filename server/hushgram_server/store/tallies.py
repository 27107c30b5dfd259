"""Open tallies and upload ids: the only rows that are not yet noised by the publisher."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hushgram_common.arrays import Ints
from hushgram_server.store import catalog
from hushgram_server.store.catalog import Served
from hushgram_server.store.database import Session

ERASE_BATCH = 5_000


@dataclass(frozen=True, repr=False, eq=False)
class OpenTally:
    epoch: int
    reports: int
    tally: Ints


def add(session: Session, metric_id: int, more: OpenTally) -> None:
    key = (metric_id, more.epoch, session.shard)
    where = "metric = ? AND epoch = ? AND shard = ?"
    before = session.rows(f"SELECT reports, tally FROM tallies WHERE {where}", *key)
    total = _sum(more.epoch, [*before, (more.reports, more.tally.astype("<i8").tobytes())])
    session.rows(
        """INSERT INTO tallies VALUES (?, ?, ?, ?, ?) ON CONFLICT (metric, epoch, shard)
            DO UPDATE SET reports = excluded.reports, tally = excluded.tally""",
        *(*key, total.reports, total.tally.astype("<i8").tobytes()),
    )


def oldest_epochs(session: Session) -> dict[int, int]:
    """Return, for each metric that has one, the oldest open epoch with reports."""
    return dict(session.rows("SELECT metric, MIN(epoch) FROM tallies GROUP BY metric"))


def oldest(session: Session, metric_id: int) -> OpenTally | None:
    rows = session.rows(
        """SELECT epoch, reports, tally FROM tallies
            WHERE metric = ? AND epoch = (SELECT MIN(epoch) FROM tallies WHERE metric = ?)""",
        *(metric_id, metric_id),
    )
    return _sum(rows[0][0], [row[1:] for row in rows]) if rows else None


def remove(session: Session, metric_id: int, epoch: int) -> None:
    session.rows("DELETE FROM tallies WHERE metric = ? AND epoch = ?", metric_id, epoch)


def erase_some_ids(session: Session, served: Served) -> None:
    """Erase one batch of closed epochs' ids. A large delete could fill the disk with its log."""
    closed = "FROM uploads WHERE metric = ? AND epoch <= ?"
    key = (served.id, served.mark)
    bound = session.rows(
        f"SELECT epoch, id {closed} ORDER BY epoch, id LIMIT 1 OFFSET ?", *key, ERASE_BATCH
    )
    if bound:
        where = "metric = ? AND (epoch, id) < (?, ?)"
        session.rows(f"DELETE FROM uploads WHERE {where}", served.id, *bound[0])
    else:
        session.rows(f"DELETE {closed}", *key)
        catalog.update(session, served.id, erased=served.mark)


def _sum(epoch: int, parts: Sequence[tuple[int, bytes]]) -> OpenTally:
    tally = np.sum([np.frombuffer(tally, "<i8") for _, tally in parts], axis=0)
    return OpenTally(epoch, sum(reports for reports, _ in parts), tally)
