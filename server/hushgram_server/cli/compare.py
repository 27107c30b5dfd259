"""`hushgram compare`"""

from typing import TYPE_CHECKING

import click

from hushgram_server.cli.options import Server, example, server_options
from hushgram_server.cli.query import chosen_groups, fractions_option, group_options, layout_option

if TYPE_CHECKING:
    from hushgram_client.reader import Range


def _period(_: object, __: object, text: str) -> "Range":
    start, dots, end = text.partition("..")
    if not dots:
        raise click.BadParameter("write FROM..TO, like 2027-01-01..2027-01-08")
    return {"start": start or None, "end": end or None}


@click.command(
    epilog=example(
        "hushgram compare browser --before 2027-01-01..2027-01-08 --after 2027-01-08..",
        "hushgram compare startup_ms --quantiles 0.5,0.9 --each-group \\",
        "    --before 2027-01-01..2027-02-01 --after 2027-02-01..2027-03-01",
    )
)
@click.argument("metric")
@click.option("--before", metavar="FROM..TO", required=True, callback=_period, help="In UTC.")
@click.option("--after", metavar="FROM..TO", required=True, callback=_period, help="In UTC.")
@group_options
@fractions_option
@layout_option
@server_options
def command(
    metric: str,
    before: "Range",
    after: "Range",
    group: str | None,
    each_group: bool,
    quantiles: list[float],
    layout: str | None,
    server: Server,
) -> None:
    """Say what changed between two periods, with 95% intervals.

    A period runs from the epoch that holds FROM to the last one that starts before TO. Either end
    may be left out.
    """
    from hushgram_client.reader import Reader
    from hushgram_server.cli.printing import Printer

    with Reader(**server) as reader:
        info = reader.metric(metric)
        found = [
            reader.compare(metric, before, after, group=each, quantiles=quantiles)
            for each in chosen_groups(info, group, each_group)
        ]
    Printer(layout, follow=False).comparisons(found, info)
