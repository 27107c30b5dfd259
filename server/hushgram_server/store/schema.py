"""The tables, their format version, and opening a database that has them."""

import logging
import re

from hushgram_common.errors import HushgramError, InputError
from hushgram_server.store.database import Database, Session
from hushgram_server.store.sqlite import Sqlite

_log = logging.getLogger(__name__)

FORMAT_VERSION = 1
CATALOG_LOCK = 0  # A metric's lock is its id, from 1 on.

# Arrays are little-endian: tallies of int64, all others of float64.
TABLES = {
    # A backup stays one until a server starts on it, at the Unix time `restored_at`.
    "hushgram": "(format BIGINT NOT NULL, is_backup BIGINT NOT NULL, restored_at DOUBLE PRECISION)",
    # See `catalog.Served` for the columns.
    "metrics": """(
        id BIGINT PRIMARY KEY, name TEXT NOT NULL UNIQUE, revision BIGINT NOT NULL,
        retired BIGINT NOT NULL, first_size BIGINT NOT NULL, first_epoch BIGINT NOT NULL,
        mark BIGINT NOT NULL, readable BIGINT NOT NULL, erased BIGINT NOT NULL,
        checkpoint BIGINT NOT NULL, checkpoint_epoch BIGINT NOT NULL)""",
    "definitions": "(metric BIGINT PRIMARY KEY, json TEXT NOT NULL)",
    # What follows a `padding` can be erased without a trace; see `Session.padding`.
    "tallies": """(
        metric BIGINT, epoch BIGINT, shard BIGINT, reports BIGINT NOT NULL,
        padding BLOB NOT NULL, tally BLOB NOT NULL, PRIMARY KEY (metric, epoch, shard))""",
    "id_keys": """(
        metric BIGINT, epoch BIGINT, padding BLOB NOT NULL, secret BLOB NOT NULL,
        PRIMARY KEY (metric, epoch))""",
    "postponed": """(
        metric BIGINT, epoch BIGINT, waited DOUBLE PRECISION NOT NULL,
        counted_at DOUBLE PRECISION NOT NULL, PRIMARY KEY (metric, epoch))""",
    "uploads": """(
        metric BIGINT, epoch BIGINT, id BLOB, PRIMARY KEY (metric, epoch, id)) WITHOUT ROWID""",
    "releases": """(
        metric BIGINT, epoch BIGINT, reports BIGINT NOT NULL, spent DOUBLE PRECISION NOT NULL,
        window_spent DOUBLE PRECISION NOT NULL, measurement BLOB, published BLOB NOT NULL,
        PRIMARY KEY (metric, epoch))""",
    "estimates": """(
        metric BIGINT, epoch BIGINT, estimate BLOB NOT NULL, PRIMARY KEY (metric, epoch))""",
    "lanes": """(
        metric BIGINT, lane BIGINT, epoch BIGINT NOT NULL, state BLOB NOT NULL,
        PRIMARY KEY (metric, lane))""",
    "losses": """(
        metric BIGINT, first_epoch BIGINT, last_epoch BIGINT NOT NULL,
        spent DOUBLE PRECISION NOT NULL, PRIMARY KEY (metric, first_epoch))""",
    "checkpoints": """(
        metric BIGINT, checkpoint BIGINT, part BIGINT, epoch BIGINT NOT NULL, data BLOB NOT NULL,
        PRIMARY KEY (metric, checkpoint, part))""",
}


def is_url(location: str) -> bool:
    return re.match(r"[\w+]+://", location) is not None


def connect(location: str) -> Database:
    """Return the database at a path or a postgresql:// URL, whatever it holds."""
    if re.match(r"(host|dbname|user|password|port|service) *=", location):
        raise InputError("give the database as a URL: postgresql://USER@HOST:PORT/DATABASE")
    if not is_url(location):
        return Sqlite(location)
    if not location.startswith(("postgresql://", "postgres://")):
        raise InputError("the database must be a file's path or a postgresql:// URL")
    try:
        from hushgram_server.store.postgres import Postgres
    except ImportError:
        raise HushgramError(
            'PostgreSQL needs its driver; in the checkout, run `pip install ".[postgres]"`'
        ) from None
    return Postgres(location)


def open_database(location: str) -> Database:
    """Open or create the store. One of another program or a newer format is left untouched."""
    database = connect(location)
    try:
        with database.read() as session:
            ready = holds_store(session, database.name)
        if not ready:
            with database.write() as session:
                session.lock(CATALOG_LOCK, exclusive=True)
                if not holds_store(session, database.name):
                    create_tables(session, is_backup=False)
                    _log.info("starting a new store", extra={"fields": {"database": database.name}})
        database.prepare()
    except BaseException:
        database.close()
        raise
    return database


def holds_store(session: Session, name: str) -> bool:
    """Return False for an empty database, and refuse one that this version cannot use."""
    tables = session.tables()
    if not tables:
        return False
    if "hushgram" not in tables:
        raise InputError(f"database {name} holds another program's tables; choose a new one")
    ((version,),) = session.rows("SELECT format FROM hushgram")
    if version > FORMAT_VERSION:
        raise HushgramError(
            f"database {name} has format {version}, and this hushgram reads {FORMAT_VERSION}; "
            "upgrade hushgram"
        )
    return True


def create_tables(session: Session, *, is_backup: bool) -> None:
    for table, columns in TABLES.items():
        session.rows(f"CREATE TABLE {table} {columns}")
    session.rows("INSERT INTO hushgram VALUES (?, ?, NULL)", FORMAT_VERSION, int(is_backup))
