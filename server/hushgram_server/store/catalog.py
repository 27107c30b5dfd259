"""The metrics that the store serves, and how far each has come."""

import json
from dataclasses import dataclass
from typing import Any

from hushgram_common.fingerprint import fingerprint
from hushgram_common.metrics import Metric
from hushgram_common.metrics_file import parse_metric
from hushgram_server.store.database import Session

_SELECT = """SELECT id, revision, name, retired, first_size, first_epoch, mark, readable, erased,
    checkpoint, checkpoint_epoch FROM metrics"""


@dataclass(frozen=True, slots=True)
class Served:
    id: int
    metric: Metric
    fingerprints: frozenset[bytes]
    retired: bool
    first_size: int  # Its slots when it was first served, before any label was appended.
    first_epoch: int  # The oldest that readers get.
    mark: int  # The last closed epoch. It alone decides whether an upload is late.
    readable: int  # The tracker has caught up to here, so readers get this epoch and no later.
    erased: int  # No upload id is left of this epoch or an earlier one.
    checkpoint: int  # Names the tracker's saved state; 0 if there is none.
    checkpoint_epoch: int

    def open_epochs(self, now: float) -> range:
        return range(0) if self.retired else range(self.mark + 1, newest_open(self.metric, now) + 1)


def newest_open(metric: Metric, now: float) -> int:
    """A device's clock may run a little ahead of the server's."""
    return metric.epochs.at(now + min(metric.epochs.seconds / 4, 60))


class Catalog:
    """Definitions live in the database, so that all replicas publish by the same budget."""

    def __init__(self) -> None:
        self._parsed: dict[int, tuple[int, Metric, frozenset[bytes]]] = {}

    def all(self, session: Session) -> dict[str, Served]:
        return {row[2]: self._served(session, row) for row in session.rows(f"{_SELECT} ORDER BY 1")}

    def one(self, session: Session, metric_id: int) -> Served:
        (row,) = session.rows(f"{_SELECT} WHERE id = ?", metric_id)
        return self._served(session, row)

    def locked(self, session: Session, metric_id: int) -> Served:
        """Shut out uploads and other replicas until the transaction ends."""
        session.lock(metric_id, exclusive=True)
        return self.one(session, metric_id)

    def _served(self, session: Session, row: tuple[Any, ...]) -> Served:
        metric_id, revision, name, retired, *progress = row
        parsed = self._parsed.get(metric_id)
        if parsed is None or parsed[0] != revision:
            ((text,),) = session.rows("SELECT json FROM definitions WHERE metric = ?", metric_id)
            metric = parse_metric(name, json.loads(text))
            parsed = revision, metric, frozenset([fingerprint(metric)])
            self._parsed[metric_id] = parsed
        return Served(metric_id, parsed[1], parsed[2], bool(retired), *progress)


def update(session: Session, metric_id: int, **columns: int) -> None:
    assignments = ", ".join(f"{column} = ?" for column in columns)
    session.rows(f"UPDATE metrics SET {assignments} WHERE id = ?", *columns.values(), metric_id)
