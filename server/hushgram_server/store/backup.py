"""Copies a store, from and to either database, leaving out its open tallies and upload ids."""

import os
from collections.abc import Iterator
from contextlib import closing
from typing import Any

from hushgram_common.errors import InputError
from hushgram_server.store.database import Session
from hushgram_server.store.schema import CATALOG_LOCK, connect, create_tables, holds_store, is_url

# Each table that is copied, and its leading columns, which are its key.
_COPIED = {
    "metrics": ("id",),
    "definitions": ("metric",),
    "releases": ("metric", "epoch"),
    "estimates": ("metric", "epoch"),
    "lanes": ("metric", "lane"),
    "losses": ("metric", "first_epoch"),
    "checkpoints": ("metric", "checkpoint", "part"),
}
_BATCH = 64


def copy_store(source: str, target: str) -> int:
    """Copy one snapshot into an empty database, all or nothing. Return the number of releases.

    The copy is marked, so that the first server on it treats the epochs since as lost.
    """
    if not is_url(source) and not os.path.isfile(source):
        raise InputError(f"database {source} does not exist; check the path")
    with closing(connect(source)) as origin, origin.read() as reading:
        if not holds_store(reading, origin.name):
            raise InputError(f"database {origin.name} is empty; there is nothing to copy")
        if not is_url(target) and os.path.exists(target):
            raise InputError(f"{target} exists, and is never overwritten; choose a new path")
        try:
            with closing(connect(target)) as copy, copy.write() as writing:
                writing.lock(CATALOG_LOCK, exclusive=True)
                if writing.tables():
                    raise InputError(f"database {copy.name} is in use; choose an empty one")
                create_tables(writing, is_backup=True)
                _copy_tables(reading, writing)
                return int(writing.rows("SELECT COUNT(*) FROM releases")[0][0])
        except BaseException:
            # What is left is an empty file, which would pass for a backup.
            if not is_url(target) and os.path.exists(target):
                os.unlink(target)
            raise


def _copy_tables(reading: Session, writing: Session) -> None:
    for table in _COPIED:
        for rows in _batches(reading, table):
            values = ", ".join([f"({_marks(len(rows[0]))})"] * len(rows))
            cells = (cell for row in rows for cell in row)
            writing.rows(f"INSERT INTO {table} VALUES {values}", *cells)


def _batches(session: Session, table: str) -> Iterator[list[Any]]:
    keys, columns = len(_COPIED[table]), ", ".join(_COPIED[table])
    after: tuple[int, ...] = (0,) * keys  # Every key starts with a metric's id, from 1 on.
    sql = f"SELECT * FROM {table} WHERE ({columns}) > ({_marks(keys)}) ORDER BY {columns} LIMIT ?"
    while rows := session.rows(sql, *after, _BATCH):
        yield rows
        after = rows[-1][:keys]


def _marks(count: int) -> str:
    return ", ".join("?" * count)
