"""The tracker's estimate of each release. It has that release's bins, and never changes."""

from hushgram_server.store.arrays import from_blob, to_blob
from hushgram_server.store.database import Session
from hushgram_server.track.estimate import Estimate


def add(session: Session, metric_id: int, epoch: int, estimate: Estimate) -> None:
    arrays = estimate.shares, estimate.low, estimate.high, estimate.drift
    session.rows(
        "INSERT INTO estimates (metric, epoch, shares, low, high, drift) VALUES (?, ?, ?, ?, ?, ?)",
        *(metric_id, epoch, *map(to_blob, arrays)),
    )


def of(session: Session, metric_id: int, epochs: range) -> dict[int, Estimate]:
    rows = session.rows(
        """SELECT epoch, shares, low, high, drift FROM estimates
            WHERE metric = ? AND epoch >= ? AND epoch < ? ORDER BY epoch""",
        *(metric_id, epochs.start, epochs.stop),
    )
    return {epoch: Estimate(*map(from_blob, arrays)) for epoch, *arrays in rows}


def newest_up_to(session: Session, metric_id: int, epoch: int) -> int:
    """Return the newest epoch with an estimate, or `epoch` itself if there is none so early."""
    sql = "SELECT MAX(epoch) FROM estimates WHERE metric = ? AND epoch <= ?"
    ((found,),) = session.rows(sql, metric_id, epoch)
    return epoch if found is None else int(found)
