"""`hushgram restore`"""

import shlex

import click

from hushgram_server.cli.options import example


@click.command(
    epilog=example(
        "hushgram restore monday.db metrics.db",
        "hushgram restore monday.db postgresql://hushgram@db.example.com/hushgram",
    )
)
@click.argument("copy")
@click.argument("database")
def command(copy: str, database: str) -> None:
    """Put a backup into a new SQLite file or an empty PostgreSQL database.

    When a server starts on it, the epochs since the backup are lost, and fully charged.
    """
    from hushgram_server.store.backup import copy_store
    from hushgram_server.store.schema import is_url

    releases = copy_store(copy, database)
    where = "URL" if is_url(database) else shlex.quote(database)  # A URL may hold a password.
    click.echo(f"Restored {releases:,} releases. Now start `hushgram serve --database {where}`.")
