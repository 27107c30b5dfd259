"""Times each way to read, through `Reader`, the command and HTTP, as one size grows tenfold."""

import os
from functools import partial
from typing import NamedTuple

from hushgram_client import Reader
from hushgram_common.clock import format_time, to_datetime
from tests.bench.features_fleets import build_history, labels, metrics_with, serving
from tests.bench.features_timers import command, processor_seconds, show_growth
from tests.support.metrics import EPOCH, HOUR
from tests.support.processes import http_get

YEAR, MONTH = 8_760, 720
CLOSING = "closing one epoch"
COLD = "Reader.releases, hindsight"
COLD_COMMAND = "query --hindsight"
MAIN_WAYS = ("Reader.releases", COLD, "Reader.span", "Reader.compare", "/api/timeline")


class History(NamedTuple):
    versions: list
    epochs: int
    group: str = ""
    building: tuple = ()  # More arguments of `build_history`.


def ways_to_read(server, reader, history):
    """Every way reads the whole history, unless its title says otherwise."""
    group, middle = history.group, EPOCH + history.epochs // 2
    halves = {"last_epoch": middle - 1}, {"first_epoch": middle}
    noon = format_time(to_datetime(middle * HOUR))
    options, of_group = ["m", "--server", server.address], [f"--group={group}"] if group else []
    everything = ["query", *options, *of_group, "--last", history.epochs]
    comparing = ["compare", *options, f"--before=..{noon}", f"--after={noon}.."]

    def page(path, more=""):
        url = f"{server.http_url}{path}?metric=m&group={group.replace(' ', '+')}{more}"

        def get():
            status, text = http_get(url)
            assert status == 200, text

        return get

    periods = f"&before_last_epoch={middle - 1}&after_first_epoch={middle}"
    return {
        "Reader.metric": partial(reader.metric, "m"),
        "Reader.releases, the newest": partial(reader.releases, "m", group=group, last=1),
        "Reader.releases": partial(reader.releases, "m", group=group),
        COLD: partial(reader.releases, "m", group=group, hindsight=True),
        "Reader.releases, named strings": partial(reader.releases, "m", strings=["KeyError"]),
        "Reader.span": partial(reader.span, "m", group=group),
        "Reader.spans, by day": partial(reader.spans, "m", "day", group=group),
        "Reader.quantiles": partial(reader.quantiles, "m", group=group),
        "Reader.compare": partial(reader.compare, "m", *halves, group=group),
        "query": command(*everything),
        COLD_COMMAND: command(*everything, "--hindsight"),
        "query --format json": command(*everything, "--format=json"),
        "query --per day": command(*everything, "--per=day"),
        "query --span, half of them": command(*everything, f"--span={history.epochs // 2}"),
        "query --quantiles": command(*everything, "--quantiles=0.5,0.9"),
        "query --versions": command(*everything, "--versions"),
        "compare": command(*comparing, *of_group),
        "compare --each-group": command(*comparing, "--each-group"),
        "/api/csv": page("/api/csv"),
        "/api/json": page("/api/json"),
        "/api/span": page("/api/span"),
        "/api/compare": page("/api/compare", periods),
        "/api/timeline": page("/api/timeline", "&bin=label+0&hindsight=true"),
        "/api/groups": page("/api/groups"),
        "/api/change": page("/api/change", periods),
    }


def timed(database, history, titles):
    times = {CLOSING: build_history(database, history.versions, history.epochs, *history.building)}
    for title in titles:
        # A new server for each, since it keeps its last sums and revisions.
        served = serving(database, history.versions[-1], history.epochs)
        with served as server, Reader(server.address) as reader:
            reader.releases("m", last=1)
            times[title] = processor_seconds(ways_to_read(server, reader, history)[title], repeat=1)
    return times


def compare_sizes(folder, heading, history_of, sizes, titles):
    small, large = (
        timed(folder / f"{os.urandom(4).hex()}.db", history_of(n), titles) for n in sizes
    )
    show_growth(heading.format(*sizes), small, large)
    return large


def history(folder):
    http = ("/api/csv", "/api/json", "/api/span", "/api/compare")
    commands = ("query", COLD_COMMAND, "query --per day", "compare")
    for bins, more in (8, ("query --format json", "query --span, half of them")), (64, ()):
        versions = [metrics_with("category", labels=labels(bins - 2))]
        year = compare_sizes(
            folder,
            f"{{:,}} and {{:,}} releases of {bins} bins",
            partial(History, versions),
            (YEAR // 10, YEAR),
            (*MAIN_WAYS, "Reader.spans, by day", *commands, *more, *http[: 4 if more else 1]),
        )
        in_reader, in_query = (
            year[COLD] / year["Reader.releases"],
            year[COLD_COMMAND] / year["query"],
        )
        print(f"  Hindsight takes {in_reader:.2f} times as long, and in `query` {in_query:.2f}.")


def with_versions(count):
    each = [metrics_with("category", labels=[*labels(30), f"in {n}"]) for n in range(count)]
    return History(each, MONTH, building=(5_000, 100))


def with_groups(count):
    metrics = metrics_with("buckets", count, edges=list(range(16)), epsilon=8.0)
    return History([metrics], MONTH, "label 0", (50_000,))


def of_a_text(epochs):
    return History([metrics_with("text", epsilon=6.0)], epochs, building=(20_000, 2))


def versions(folder):
    titles = ("Reader.metric", "Reader.releases, the newest", *MAIN_WAYS, "query --versions")
    compare_sizes(folder, "A month of {} and {} versions", with_versions, (4, 40), titles)


def splits(folder):
    commands = ("query", "query --quantiles", "compare --each-group")
    titles = (*MAIN_WAYS, "Reader.quantiles", *commands, "/api/groups", "/api/change")
    compare_sizes(folder, "A month of one of {} and {} groups", with_groups, (4, 40), titles)


def kinds(folder):
    for kind in "set", "counts":
        compare_sizes(
            folder,
            f"A month of kind {kind}, with {{}} and {{}} labels",
            lambda n, kind=kind: History([metrics_with(kind, labels=labels(n))], MONTH),
            (30, 300),
            MAIN_WAYS,
        )
    mean = partial(History, [metrics_with("mean", levels=8, epsilon=6.0)])
    compare_sizes(folder, "{:,} and {:,} releases of a mean", mean, (YEAR // 10, YEAR), MAIN_WAYS)


def text(folder):
    titles = (*MAIN_WAYS, "Reader.releases, named strings")
    compare_sizes(folder, "{} and {} releases of a text", of_a_text, (30, 300), titles)
