"""Unpacks a stored sample, into either database and still in its own format."""

import gzip
import sqlite3
from contextlib import closing
from pathlib import Path

from hushgram_server.store.schema import connect, is_url
from tests.stored.make import as_json

FOLDER = Path(__file__).parent


def unpack(sample, folder):
    for packed in (FOLDER / sample).iterdir():
        (folder / packed.stem).write_bytes(gzip.decompress(packed.read_bytes()))
    return folder


def put_into(database, file):
    """Return where the sample is. In PostgreSQL it gets the tables that its own release made."""
    if not is_url(database):
        return str(file)
    with (
        closing(sqlite3.connect(file)) as sample,
        closing(connect(database)) as store,
        store.write() as session,
    ):
        tables = sample.execute("SELECT name, sql FROM sqlite_master WHERE type = 'table'")
        for name, create in tables.fetchall():
            session.execute(create)
            for row in sample.execute(f"SELECT * FROM {name}"):
                session.execute(f"INSERT INTO {name} VALUES ({', '.join('?' * len(row))})", *row)
    return database


def as_stored(releases, stored):
    """Return the releases as JSON, less the fields that the sample's readers did not have yet."""
    return [{key: each[key] for key in stored[0]} for each in as_json(releases)]
