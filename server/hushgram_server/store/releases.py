"""Releases, their estimates, the publisher's lanes, and the epochs that a restore lost."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from hushgram_common.arrays import Floats
from hushgram_server.publish.measurement import Measurement
from hushgram_server.store import catalog
from hushgram_server.store.catalog import Served
from hushgram_server.store.database import Session
from hushgram_server.track.estimate import Estimate

_PAGE_CELLS = 2**15
_PAGE_EPOCHS = 512
_IN_RANGE = "metric = ? AND epoch >= ? AND epoch < ?"


@dataclass(frozen=True, slots=True)
class Stored:
    """The release of an epoch with reports."""

    epoch: int
    reports: int
    spent: float
    window_spent: float
    measurement: Measurement | None  # None for a repeat.
    published: Floats


@dataclass(frozen=True, slots=True)
class Loss:
    epochs: range
    spent: float  # The whole budget, in each of them.

    def newest_in_lane(self, epoch: int, stride: int) -> int | None:
        """Return the newest of them up to `epoch` that is in the same lane."""
        last = min(self.epochs[-1], epoch)
        found = last - (last - epoch) % stride
        return found if found in self.epochs else None


def page_size(served: Served) -> int:
    """How many releases to handle at once. It bounds each reply, transaction and queue."""
    return max(1, min(_PAGE_EPOCHS, _PAGE_CELLS // len(served.metric.kind.slots)))


def add(session: Session, metric_id: int, release: Stored) -> None:
    measured = release.measurement
    session.rows(
        "INSERT INTO releases VALUES (?, ?, ?, ?, ?, ?, ?)",
        *(metric_id, release.epoch, release.reports, release.spent, release.window_spent),
        _pack(measured.shares, measured.added_variance) if measured else None,
        _pack(release.published),
    )


def page(session: Session, served: Served, epochs: range) -> list[Stored]:
    """Return the first page of the releases in a range."""
    rows = session.rows(
        f"""SELECT epoch, reports, spent, window_spent, measurement, published FROM releases
            WHERE {_IN_RANGE} ORDER BY epoch LIMIT ?""",
        *(served.id, epochs.start, epochs.stop, page_size(served)),
    )
    return [_stored(*row) for row in rows]


def count(session: Session, metric_id: int, epochs: range) -> int:
    sql = f"SELECT COUNT(*) FROM releases WHERE {_IN_RANGE}"
    return int(session.rows(sql, metric_id, epochs.start, epochs.stop)[0][0])


def spending(session: Session, metric_id: int, epochs: range) -> dict[int, float]:
    sql = f"SELECT epoch, spent FROM releases WHERE {_IN_RANGE}"
    return dict(session.rows(sql, metric_id, epochs.start, epochs.stop))


def add_estimate(session: Session, metric_id: int, epoch: int, estimate: Estimate) -> None:
    packed = _pack(estimate.shares, estimate.low, estimate.high, estimate.drift)
    session.rows("INSERT INTO estimates VALUES (?, ?, ?)", metric_id, epoch, packed)


def estimates(session: Session, metric_id: int, epochs: range) -> dict[int, Estimate]:
    """Return the estimates in a range and, if its first epoch has none, the last one before."""
    start = _newest_up_to(session, metric_id, epochs.start)
    sql = f"SELECT epoch, estimate FROM estimates WHERE {_IN_RANGE} ORDER BY epoch"
    rows = session.rows(sql, metric_id, start, epochs.stop)
    return {epoch: Estimate(*_unpack(packed, 4)) for epoch, packed in rows}


def expire(session: Session, served: Served) -> None:
    """Drop the releases that are older than retention, counted back from the newest."""
    metric = served.metric
    if metric.retention is None:
        return
    kept = -(-metric.retention // metric.epochs.seconds)
    first_epoch = max(served.first_epoch, served.readable + 1 - kept)
    catalog.update(session, served.id, first_epoch=first_epoch)
    # Out of readers' sight, keep what restarts the tracker and what empty epochs are made from.
    needed = min(served.checkpoint_epoch, first_epoch - metric.window)
    floor = _newest_up_to(session, served.id, needed)
    for table in ("releases", "estimates"):
        session.rows(
            f"""DELETE FROM {table} WHERE metric = ? AND epoch IN (
                SELECT epoch FROM {table} WHERE metric = ? AND epoch < ? ORDER BY epoch LIMIT ?)""",
            *(served.id, served.id, floor, 8 * page_size(served)),
        )


def lane(session: Session, served: Served, epoch: int) -> tuple[int | None, bytes | None]:
    """Return the last epoch that this epoch's lane published, and the lane's state."""
    sql = "SELECT epoch, state FROM lanes WHERE metric = ? AND lane = ?"
    rows = session.rows(sql, served.id, epoch % served.metric.stride)
    return rows[0] if rows else (None, None)


def save_lane(session: Session, served: Served, epoch: int, state: bytes) -> None:
    session.rows(
        """INSERT INTO lanes VALUES (?, ?, ?, ?)
            ON CONFLICT (metric, lane) DO UPDATE SET epoch = excluded.epoch, state = excluded.state
        """,
        *(served.id, epoch % served.metric.stride, epoch, state),
    )


def add_loss(session: Session, metric_id: int, loss: Loss) -> None:
    sql = "INSERT INTO losses VALUES (?, ?, ?, ?)"
    session.rows(sql, metric_id, loss.epochs[0], loss.epochs[-1], loss.spent)


def losses(session: Session, metric_id: int) -> list[Loss]:
    sql = "SELECT first_epoch, last_epoch, spent FROM losses WHERE metric = ? ORDER BY 1"
    rows = session.rows(sql, metric_id)
    return [Loss(range(first, last + 1), spent) for first, last, spent in rows]


def _newest_up_to(session: Session, metric_id: int, epoch: int) -> int:
    """Return the newest epoch with an estimate, or `epoch` itself if there is none so early."""
    sql = "SELECT MAX(epoch) FROM estimates WHERE metric = ? AND epoch <= ?"
    ((found,),) = session.rows(sql, metric_id, epoch)
    return epoch if found is None else int(found)


def _stored(
    epoch: int, reports: int, spent: float, window: float, measured: bytes | None, published: bytes
) -> Stored:
    measurement = Measurement(reports, *_unpack(measured, 2)) if measured else None
    return Stored(epoch, reports, spent, window, measurement, np.frombuffer(published, "<f8"))


def _pack(*arrays: Floats) -> bytes:
    return np.array(arrays, dtype="<f8").tobytes()


def _unpack(packed: bytes, arrays: int) -> Any:
    return np.frombuffer(packed, "<f8").reshape(arrays, -1)
