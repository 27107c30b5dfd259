"""Brings the store in line with `metrics.toml` when a server starts."""

import json
from collections.abc import Mapping

from hushgram_common.errors import InputError
from hushgram_common.fingerprint import fingerprint
from hushgram_common.metrics import Metric
from hushgram_server.store import catalog, releases
from hushgram_server.store.catalog import Catalog, Served, newest_open
from hushgram_server.store.database import Database, Session
from hushgram_server.store.schema import CATALOG_LOCK

_MAY_CHANGE = {"description", "publish_epsilon", "lifetime_epsilon", "grace", "retention"}


def declare(database: Database, metrics: Mapping[str, Metric], now: float) -> None:
    """Add new metrics, update known ones and retire the rest; or refuse and change nothing."""
    with database.write() as session:
        session.lock(CATALOG_LOCK, exclusive=True)
        for (metric_id,) in session.rows("SELECT id FROM metrics ORDER BY 1"):
            session.lock(metric_id, exclusive=True)
        known = Catalog().all(session)
        ((is_backup, restored_at),) = session.rows("SELECT is_backup, restored_at FROM hushgram")
        for name, served in known.items():
            catalog.update(session, served.id, retired=int(name not in metrics))
            if name in metrics:
                _redefine(session, served, metrics[name])
            if not is_backup and restored_at is None:
                _forget_false_start(session, served, now)
        if is_backup:
            _restore(session, restored_at := now)
        new = [metric for name, metric in metrics.items() if name not in known]
        for metric_id, metric in enumerate(new, start=len(known) + 1):
            _add(session, metric_id, metric, now)
            if restored_at is not None:  # The server that was lost may have had it already.
                since = metric.epochs.at(restored_at) - metric.window
                _lose(session, Catalog().one(session, metric_id), since, restored_at)


def _add(session: Session, metric_id: int, metric: Metric, now: float) -> None:
    session.rows(
        "INSERT INTO metrics VALUES (?, ?, 0, 0, ?, 0, 0, 0, 0, 0, 0)",
        *(metric_id, metric.name, len(metric.kind.slots)),
    )
    session.rows("INSERT INTO definitions VALUES (?, ?)", metric_id, json.dumps(metric.table))
    _start_at(session, metric_id, metric.epochs.at(now))


def _start_at(session: Session, metric_id: int, epoch: int) -> None:
    before = dict.fromkeys(("mark", "readable", "erased", "checkpoint_epoch"), epoch - 1)
    catalog.update(session, metric_id, first_epoch=epoch, **before)


def _redefine(session: Session, served: Served, metric: Metric) -> None:
    old = served.metric
    if not served.fingerprints <= {fingerprint(metric)}:
        keys = (old.table.keys() | metric.table.keys()) - _MAY_CHANGE
        changed = sorted(key for key in keys if old.table.get(key) != metric.table.get(key))
        advice = " (labels may only be appended, up to a capacity set from the start)"
        raise InputError(
            f'metric "{metric.name}": {", ".join(changed)} changed since it was first served'
            f"{advice if 'labels' in changed else ''}; undo that, or give it a new name"
        )
    if metric.table != old.table:
        text = json.dumps(metric.table)
        session.rows("UPDATE definitions SET json = ? WHERE metric = ?", text, served.id)
        session.rows("UPDATE metrics SET revision = revision + 1 WHERE id = ?", served.id)


def _forget_false_start(session: Session, served: Served, now: float) -> None:
    """A metric first served under a clock that was ahead would refuse reports for years."""
    current = served.metric.epochs.at(now)
    if served.mark < served.first_epoch and current < served.first_epoch:
        _start_at(session, served.id, current)


def _restore(session: Session, now: float) -> None:
    """The server that was backed up may have released any epoch since. None of those may be
    released, or paid for, again."""
    for served in Catalog().all(session).values():
        if newest_open(served.metric, now) < served.mark:
            raise InputError("this machine's clock is earlier than the backup; set the clock")
        _lose(session, served, served.mark + 1, now)
    session.rows("UPDATE hushgram SET is_backup = 0, restored_at = ?", now)


def _lose(session: Session, served: Served, first_epoch: int, until: float) -> None:
    if lost := range(first_epoch, newest_open(served.metric, until) + 1):
        releases.add_loss(session, served.id, releases.Loss(lost, served.metric.publish_epsilon))
        catalog.update(session, served.id, mark=max(served.mark, lost[-1]))
