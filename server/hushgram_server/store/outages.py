"""When no replica could take uploads. A heartbeat in the store lets a new start measure that."""

from typing import NamedTuple

from hushgram_server.store.catalog import Catalog
from hushgram_server.store.database import Session

_LOCK = -1  # A metric's lock is its id, and the catalog's is 0.


class Downtime(NamedTuple):
    began: float
    ended: float


def beat(session: Session, now: float) -> None:
    """Note that uploads were taken until now."""
    session.lock(_LOCK, exclusive=True)
    session.execute("UPDATE heartbeat SET served_at = ?", now)


def record(session: Session, catalog: Catalog, ended: float, longest_grace: float) -> None:
    """Note an outage since the last heartbeat. One from the future means a clock that was wrong,
    and counts as an outage of the same size."""
    session.lock(_LOCK, exclusive=True)
    while not (found := session.execute("SELECT served_at FROM heartbeat")):
        session.execute("INSERT INTO heartbeat VALUES (?)", _last_sign_of_life(session, catalog))
    seconds = abs(ended - found[0][0])
    # An older outage that was no longer holds no epoch for longer than this one does.
    session.execute(
        "DELETE FROM outages WHERE ended <= ? AND (ended - began <= ? OR ended < ?)",
        *(ended, seconds, ended - longest_grace),
    )
    session.execute("INSERT INTO outages VALUES (?, ?)", ended - seconds, ended)


def recent(session: Session) -> list[Downtime]:
    return [Downtime(*row) for row in session.execute("SELECT began, ended FROM outages")]


def _last_sign_of_life(session: Session, catalog: Catalog) -> float:
    """A store that was just migrated has no heartbeat, but it took reports in its open epochs."""
    newest = session.execute("SELECT metric, MAX(epoch) FROM tallies GROUP BY metric")
    starts = (catalog.one(session, key).metric.epochs.start(epoch) for key, epoch in newest)
    return float(max(starts, default=0))
