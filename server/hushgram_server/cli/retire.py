"""`hushgram retire`"""

from contextlib import closing

import click

from hushgram_common.errors import InputError
from hushgram_server.cli.options import example


@click.command(
    epilog=example(
        "hushgram retire metrics.db browser 1 2", "hushgram retire metrics.db old_metric --force"
    )
)
@click.argument("database")
@click.argument("metric")
@click.argument("versions", metavar="[VERSION]...", nargs=-1, type=int)
@click.option("--force", is_flag=True, help="Go ahead even if it cuts off many of the devices.")
def command(database: str, metric: str, versions: tuple[int, ...], force: bool) -> None:
    """Refuse further uploads under some versions of a metric, or under all.

    DATABASE is a SQLite file or a postgresql:// URL, and running servers follow at once. Reports
    that are already counted still reach their releases, and the history stays readable.
    `hushgram query METRIC --versions` lists the versions.
    """
    if database.endswith(".toml"):
        raise InputError("name the server's database, such as metrics.db, and not its metrics")

    from hushgram_server.store.retire import retire
    from hushgram_server.store.schema import open_existing

    with closing(open_existing(database)) as store:
        done = retire(store, metric, versions, force=force)
    click.echo(
        f'Retired {done.versions} of "{metric}", which cuts off {done.cost}. '
        "A server that starts with a retired version in its metrics.toml brings that one back."
    )
