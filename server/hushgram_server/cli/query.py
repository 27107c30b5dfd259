"""`hushgram query`"""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import chain, islice
from typing import TYPE_CHECKING, TypedDict

import click

from hushgram_common.errors import InputError
from hushgram_common.kinds import KINDS, Reading
from hushgram_common.periods import PERIODS
from hushgram_server.cli.options import Server, example, server_options

if TYPE_CHECKING:
    from hushgram_client.reader import Range, Reader
    from hushgram_common.releases import MetricInfo, Quantile, Release


class _Scope(TypedDict):
    group: str | None
    strings: tuple[str, ...]


def _span(_: object, __: object, text: str | None) -> int | str | None:
    if text is None or text == "all":
        return text
    if not text.isdecimal() or not 0 < len(text) < 10 or int(text) < 1:
        raise click.BadParameter("use a number of epochs, or all")
    return int(text)


def _fractions(_: object, __: object, text: str | None) -> list[float]:
    with suppress(ValueError):
        fractions = [float(part) for part in text.split(",")] if text else []
        if all(0 <= fraction <= 1 for fraction in fractions):
            return fractions
    raise click.BadParameter("use fractions from 0 to 1, like 0.5,0.9")


fractions_option = click.option(
    "--quantiles", metavar="F,..", callback=_fractions, help="Show these of a buckets metric."
)
layout_option = click.option(
    "--format",
    "layout",
    type=click.Choice(["table", "csv", "json"]),
    help="[default: table in a terminal, csv in a pipe]",
)


@click.command(
    epilog=example(
        "hushgram query",
        "hushgram query browser --span 24 --follow",
        "hushgram query browser --from 2027-01-01 --to 2027-02-01 > january.csv",
        "hushgram query startup_ms --span all --quantiles 0.5,0.9",
        "hushgram query crash --span 28 --string KeyError",
        "hushgram query browser --versions --span 7",
    )
)
@click.argument("metric", required=False)
@click.option("--last", metavar="K", type=click.IntRange(1), help="The newest K epochs.")
@click.option("--from", "start", metavar="TIME", help="From the epoch that holds this UTC time.")
@click.option("--to", "end", metavar="TIME", help="Up to the last epoch that starts before it.")
@click.option(
    "--span",
    metavar="K|all",
    callback=_span,
    help="Sum up the K epochs that end with each one chosen, or all the chosen ones.",
)
@click.option("--per", type=click.Choice(PERIODS), help="Sum up each calendar period, in UTC.")
@fractions_option
@click.option("--group", metavar="LABEL", help="One group of a split metric.  [default: the total]")
@click.option(
    "--string", "strings", metavar="TEXT", multiple=True, help="Show its share in a text metric."
)
@click.option("--versions", is_flag=True, help="Show how the fleet divides among the versions.")
@click.option("--hindsight", is_flag=True, help="Revise each estimate by the later releases.")
@click.option("--follow", is_flag=True, help="Go on with each new release.")
@layout_option
@server_options
def command(
    metric: str | None,
    last: int | None,
    start: str | None,
    end: str | None,
    span: int | str | None,
    per: str | None,
    quantiles: list[float],
    group: str | None,
    strings: tuple[str, ...],
    versions: bool,
    hindsight: bool,
    follow: bool,
    layout: str | None,
    server: Server,
) -> None:
    """Read a metric's releases (by default the newest), or list the metrics."""
    from hushgram_client.reader import Reader
    from hushgram_server.cli.printing import Printer

    if last and (start or end):
        raise InputError("--last and --from/--to both choose epochs; use one of them")
    if per and (span or follow):
        raise InputError(
            f"--per sums up whole periods; leave out {'--span' if span else '--follow'}"
        )
    if follow and end:
        raise InputError("--follow has no end; leave out --to")
    if hindsight and (span or per or quantiles):
        raise InputError(
            "--hindsight revises single epochs; spans and quantiles rest on measurements alone"
        )
    if metric is None and any(
        (last, start, end, span, per, quantiles, group, strings, versions, hindsight, follow)
    ):
        raise InputError("name a metric; `hushgram query` alone lists them")
    if quantiles and versions:
        raise InputError("--quantiles and --versions are two different tables; ask for one")
    printer = Printer(layout, follow)
    with Reader(**server) as reader:
        if metric is None:
            printer.metrics(reader.metrics())
            return
        info = reader.metric(metric)
        if quantiles and KINDS[info.kind].reading is not Reading.RANGES:
            raise InputError(f'metric "{metric}" is a {info.kind}; quantiles need buckets')
        chosen: Range = {"last": last, "start": start, "end": end}
        if not (last or start or end or per or span == "all"):
            chosen["last"] = 1
        scope: _Scope = {"group": group, "strings": strings}
        if cut := per or span or (1 if quantiles else None):
            found = _spans(reader, info, chosen, follow, scope, cut, quantiles)
        else:
            found = ((r, []) for r in _releases(reader, info, chosen, follow, scope, hindsight))
        # A refusal should come before any output, such as a header.
        found = chain([] if follow else list(islice(found, 1)), found)
        releases = (release for release, _ in found)
        if info.last_epoch < info.first_epoch:
            printer.nothing_yet(info)
        if quantiles:
            printer.quantiles(quantiles, info.unit, found)
        elif versions:
            printer.versions(info, releases, lambda: reader.metric(metric))
        else:
            printer.releases(releases, info)


def _releases(
    reader: "Reader",
    info: "MetricInfo",
    chosen: "Range",
    follow: bool,
    scope: _Scope,
    hindsight: bool,
) -> Iterator["Release"]:
    yield from reader.stream(info.name, **scope, **_known(info, chosen), hindsight=hindsight)
    if follow:
        yield from reader.watch(info.name, info.last_epoch + 1, **scope)


def _spans(
    reader: "Reader",
    info: "MetricInfo",
    chosen: "Range",
    follow: bool,
    scope: _Scope,
    cut: int | str,
    fractions: list[float],
) -> Iterator[tuple["Release", list["Quantile"]]]:
    spans = partial(reader.stream_spans, info.name, cut, quantiles=fractions, **scope)
    if cut != "all" or info.last_epoch >= info.first_epoch:
        yield from spans(**_known(info, chosen))
    if follow:
        grown: Range = chosen if cut == "all" else {"last": 1}
        for release in reader.watch(info.name, info.last_epoch + 1, **scope):
            yield from spans(**(grown | {"last_epoch": release.epoch}))


def _known(info: "MetricInfo", chosen: "Range") -> "Range":
    """Pinned, so that a release that arrives meanwhile is neither missed nor shown twice."""
    return chosen | {"last_epoch": info.last_epoch}
