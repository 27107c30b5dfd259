"""`hushgram restore`"""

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

    click.echo(f"Restored {copy_store(copy, database):,} releases. Now start `hushgram serve`.")
