"""A small JSON document on disk that changes atomically and shows when it is damaged.

SQLite supplies the lock among processes and the durable commit. It cannot tell a flipped bit or a
file cut to nothing from the truth, and either could refill a budget. So the document carries a
checksum, and the file appears only once it is whole.
"""

import json
import os
import sqlite3
import zlib
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from typing import Any

from hushgram_common.errors import HushgramError

FORMAT_VERSION = 1

Document = dict[str, Any]

# A missing table is a plain SQLITE_ERROR, and a damaged header can make a file look read-only.
_DAMAGE = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR)


class _DamagedError(Exception):
    pass


class SealedFile:
    def __init__(
        self, path: str, new: Callable[[], Document], after_damage: Callable[[], Document]
    ) -> None:
        self._path = path
        self._new = new
        self._after_damage = after_damage

    def exists(self) -> bool:
        return os.path.exists(self._path)

    @contextmanager
    def edit(self, timeout: float) -> Iterator[Document]:
        """Hold the lock, and commit the document durably if the block changed it."""
        if not self.exists():
            self._create(self._new(), _link_unless_present)
        try:
            connection, before = self._lock_and_read(timeout)
        except _DamagedError:
            self._create(self._after_damage(), os.replace)
            connection, before = self._lock_and_read(timeout)
        with closing(connection):
            document = json.loads(before)
            yield document
            if (after := json.dumps(document).encode()) != before:
                connection.execute("UPDATE sealed SET body = ?", (_seal(after),))
                connection.execute("COMMIT")

    def _lock_and_read(self, timeout: float) -> tuple[sqlite3.Connection, bytes]:
        connection = sqlite3.connect(self._path, timeout=max(timeout, 0), isolation_level=None)
        try:
            return connection, self._read(connection)
        except BaseException:
            connection.close()
            raise

    def _read(self, connection: sqlite3.Connection) -> bytes:
        try:
            (version,) = connection.execute("PRAGMA user_version").fetchone()
            if version > FORMAT_VERSION:
                raise HushgramError(
                    f"{self._path} has format {version}, and this hushgram reads "
                    f"{FORMAT_VERSION}; upgrade hushgram"
                )
            _make_durable(connection)
            connection.execute("BEGIN IMMEDIATE")
            rows = connection.execute("SELECT CAST(body AS BLOB) FROM sealed").fetchall()
        except sqlite3.Error as error:
            if error.sqlite_errorcode & 0xFF in _DAMAGE:
                raise _DamagedError from None
            raise
        except UnicodeDecodeError:  # SQLite's complaint quotes the damaged bytes.
            raise _DamagedError from None
        body: bytes = rows[0][0] if len(rows) == 1 and rows[0][0] else b""
        if not body[4:] or body != _seal(body[4:]):
            raise _DamagedError
        return body[4:]

    def _create(self, document: Document, put: Callable[[str, str], None]) -> None:
        os.makedirs(os.path.dirname(self._path), mode=0o700, exist_ok=True)
        draft = f"{self._path}.{os.urandom(8).hex()}"
        try:
            os.close(os.open(draft, os.O_CREAT | os.O_EXCL, 0o600))
            with closing(sqlite3.connect(draft, isolation_level=None)) as connection:
                _make_durable(connection)
                connection.execute("BEGIN")
                connection.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
                connection.execute("CREATE TABLE sealed (body BLOB)")
                body = _seal(json.dumps(document).encode())
                connection.execute("INSERT INTO sealed VALUES (?)", (body,))
                connection.execute("COMMIT")
            put(draft, self._path)
        finally:
            with suppress(FileNotFoundError):
                os.unlink(draft)


def _make_durable(connection: sqlite3.Connection) -> None:
    # With FULL, power loss can bring back the journal and undo a spend that was already sent.
    connection.execute("PRAGMA synchronous = EXTRA")
    connection.execute("PRAGMA fullfsync = ON")
    connection.execute("PRAGMA secure_delete = ON")


def _seal(text: bytes) -> bytes:
    return zlib.crc32(text).to_bytes(4) + text


def _link_unless_present(draft: str, path: str) -> None:
    """If another process got there first, its file may already hold a spend."""
    with suppress(FileExistsError):
        os.link(draft, path)
