"""`hushgram backup`"""

import click

from hushgram_common.errors import InputError
from hushgram_server.cli.options import example


@click.command(epilog=example("hushgram backup metrics.db monday.db"))
@click.argument("database")
@click.argument("copy")
def command(database: str, copy: str) -> None:
    """Copy a database, even while it is served, into a new file.

    DATABASE is a SQLite file or a postgresql:// URL. The copy holds releases and ledgers, and no
    open tally.
    """
    from hushgram_server.store.backup import copy_store
    from hushgram_server.store.schema import is_url

    if is_url(copy):
        raise InputError("a backup is a file; `hushgram restore` puts one into PostgreSQL")
    click.echo(f"Copied {copy_store(database, copy):,} releases to {copy}.")
