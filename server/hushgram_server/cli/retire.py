"""`hushgram retire`"""

from contextlib import closing

import click

from hushgram_common.errors import InputError
from hushgram_server.cli.options import example


@click.command(
    epilog=example(
        "hushgram retire metrics.db browser 1 2", "hushgram retire metrics.db old_metric"
    )
)
@click.argument("database")
@click.argument("metric")
@click.argument("versions", metavar="[VERSION]...", nargs=-1, type=int)
def command(database: str, metric: str, versions: tuple[int, ...]) -> None:
    """Refuse further uploads under some versions of a metric, or under all.

    DATABASE is a SQLite file or a postgresql:// URL, and running servers follow at once. Reports
    that are already counted still reach their releases, and the history stays readable.
    `hushgram query METRIC --versions` lists the versions.
    """
    if database.endswith(".toml"):
        raise InputError("name the server's database, such as metrics.db, and not its metrics")

    from hushgram_server.store.declare import retire
    from hushgram_server.store.schema import open_existing

    with closing(open_existing(database)) as store:
        numbers = retire(store, metric, versions)
    click.echo(
        f'Retired version{"s" * (len(numbers) > 1)} {", ".join(map(str, numbers))} of "{metric}". '
        "A server that starts with a retired version in its metrics.toml brings that one back."
    )
