"""The ordered steps from each released format of the store to the next.

All steps run in one transaction, and both databases roll back changes to tables too. So a migration
that is killed leaves the old format whole.
"""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from hushgram_server.store.database import Session
from hushgram_server.store.migrations import to_format_2
from hushgram_server.store.tables import TABLES


class Migration(NamedTuple):
    # The columns that each changed table had before, or None if the step adds it.
    before: Mapping[str, str | None]
    # Fills the new tables. Each changed one can be read as `old_NAME`.
    fill: Callable[[Session], None]


_MIGRATION_FROM = {1: Migration(to_format_2.BEFORE, to_format_2.fill)}

FORMAT_VERSION = max(_MIGRATION_FROM) + 1


def tables_of(format_version: int) -> dict[str, str]:
    tables: dict[str, str | None] = dict(TABLES)
    for earlier in reversed(range(format_version, FORMAT_VERSION)):
        tables |= _MIGRATION_FROM[earlier].before
    return {name: columns for name, columns in tables.items() if columns}


def migrate(session: Session, format_version: int) -> None:
    for earlier in range(format_version, FORMAT_VERSION):
        step, after = _MIGRATION_FROM[earlier], tables_of(earlier + 1)
        changed = [name for name, columns in step.before.items() if columns]
        for name in changed:
            session.execute(f"ALTER TABLE {name} RENAME TO old_{name}")
        for name in (name for name in step.before if name in after):
            session.execute(f"CREATE TABLE {name} {after[name]}")
        step.fill(session)
        for name in changed:
            session.execute(f"DROP TABLE old_{name}")
    session.execute("UPDATE hushgram SET format = ?", FORMAT_VERSION)
