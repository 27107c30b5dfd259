"""`hushgram replay`: what readers would have seen, had a file's events come from devices."""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from hushgram_common.errors import InputError
from hushgram_common.limits import MAX_COUNTED_EVENTS, MAX_SET_LABELS, MAX_TEXT_BYTES
from hushgram_server.cli.error_sentences import error_sentences
from hushgram_server.cli.file_options import check_outputs, check_range, spelling_options
from hushgram_server.cli.options import example, progress

if TYPE_CHECKING:
    from hushgram_server.lab.replay import Replay

_GROUPS_SHOWN = 10


@click.command(
    epilog=example(
        "hushgram replay flights.csv.gz --time dep_time --value carrier --epoch 1w --epsilon 2"
    )
)
@click.argument("events", type=Path)
@click.option("--time", metavar="COL", required=True, help="The column of times.")
@click.option("--value", metavar="COL", required=True, help="The column of labels or numbers.")
@click.option("--epoch", metavar="LENGTH", required=True, help="Such as 1h, 1d or 1w.")
@click.option("--epsilon", type=float, required=True, help="A device's budget for one window.")
@click.option("--edges", metavar="A,B,..", help="Put numbers into buckets with these edges.")
@click.option("--mean", metavar="LO,HI", help="Take the mean of numbers, clamped to this range.")
@click.option(
    "--set", "most_labels", metavar="M", type=int, help="Take a device's labels, up to M."
)
@click.option("--counts", "most_events", metavar="M", type=int, help="Count its events, up to M.")
@click.option("--text", is_flag=True, help="Find the frequent strings, with no list of labels.")
@click.option("--max-bytes", metavar="N", type=int, help="Cut --text there.  [default: 32]")
@click.option("--by", metavar="COL", help="Split the result by this column's labels.")
@click.option("--device", metavar="COL", help="The column of devices. Without it, each row is one.")
@click.option("--window", type=int, default=1, help="A device reports once in this many epochs.")
@click.option("--decoys", metavar="F", type=float, help="As in metrics.toml, with its default.")
@click.option("--hindsight", is_flag=True, help="Revise each estimate by the later epochs.")
@click.option("--out", metavar="CSV", type=Path, help="Write every release, with its truth.")
@click.option("--html", metavar="FILE", type=Path, help="Write a page of charts.")
@spelling_options
def command(
    events: Path,
    time: str,
    value: str,
    epoch: str,
    epsilon: float,
    edges: str | None,
    mean: str | None,
    most_labels: int | None,
    most_events: int | None,
    text: bool,
    max_bytes: int | None,
    by: str | None,
    device: str | None,
    window: int,
    decoys: float | None,
    hindsight: bool,
    out: Path | None,
    html: Path | None,
    **spelling: Any,
) -> None:
    """Try local privacy on a file of events.

    EVENTS is CSV, TSV, Parquet or JSON Lines, gzipped or not. Its rows go through the real oracle,
    server and reader on this machine, and the result is shown beside the truth.
    """
    question = _question(edges, mean, most_labels, most_events, text or None)
    if max_bytes is not None:
        if not text:
            raise InputError("--max-bytes cuts text; give --text too")
        check_range("--max-bytes", max_bytes, 1, MAX_TEXT_BYTES)
        question["max_bytes"] = max_bytes
    for option, given in ("window", window > 1), (question["kind"], question.get("events")):
        if given and device is None:
            raise InputError(
                f"--{option} needs --device COL, as without it each row is a new device"
            )
    table = {**question, "epsilon": epsilon, "window": window, "epoch": epoch}
    if decoys is not None:
        table["decoys"] = decoys
    check_outputs(events, out, html)

    from hushgram_server.lab.replay import replay
    from hushgram_server.lab.tables.events import Columns
    from hushgram_server.lab.tables.spelling import Spelling

    columns = Columns(time, value, device, by)
    result = replay(events, columns, table, Spelling(**spelling), progress, hindsight)
    # Files come first: a closed pipe, as in `| head`, ends the command.
    _write(result, f"{value} in {events.name}" + ", in hindsight" * hindsight, out, html)
    _show(result, out, html)


def _question(
    edges: str | None,
    mean: str | None,
    most_labels: int | None,
    most_events: int | None,
    text: bool | None,
) -> dict[str, Any]:
    options = {"--edges": edges, "--mean": mean, "--set": most_labels, "--counts": most_events}
    given = [option for option, value in (options | {"--text": text}).items() if value is not None]
    if len(given) > 1:
        raise InputError(f"{' and '.join(given)} ask different questions; give one of them")
    if text:
        return {"kind": "text"}
    if most_labels is not None:
        check_range("--set", most_labels, 1, MAX_SET_LABELS)
        return {"kind": "set", "max_labels": most_labels, "events": True}
    if most_events is not None:
        check_range("--counts", most_events, 1, MAX_COUNTED_EVENTS)
        return {"kind": "counts", "max_events": most_events, "events": True}
    if edges is not None:
        return {"kind": "buckets", "edges": _numbers("--edges", edges, "0,10,100")}
    if mean is None:
        return {"kind": "category"}
    ends = _numbers("--mean", mean, "0,100")
    if len(ends) != 2:
        raise InputError("--mean takes the two ends of a range, like 0,100")
    return {"kind": "mean", "lower": ends[0], "upper": ends[1], "default": ends[0]}


def _numbers(option: str, text: str, like: str) -> list[float]:
    try:
        return [float(number) for number in text.split(",")]
    except ValueError:
        raise InputError(f"{option} {text!r} is not a list of numbers; write it {like}") from None


def _show(result: "Replay", *written: Path | None) -> None:
    from hushgram_server.cli.terminal import format_release, safe_text

    click.echo(f"{_rows_sentence(result)}\n{_reports_sentence(result)}\n")
    largest = sorted(result.group_spans, key=lambda span: -span.devices)
    for span in (result.overall, *largest[:_GROUPS_SHOWN]):
        click.echo(f"{format_release(span, result.metric.kind.name)}\n")
    if smaller := len(largest[_GROUPS_SHOWN:]):
        click.echo(f"This leaves out {_counted(smaller, 'smaller group')}; --out writes all.\n")
    click.echo(_error_sentences(result, "\n"))
    labels = result.metric.table.get("labels", [])
    if len(labels) > 30 and all(re.fullmatch(r"-?[0-9.,]+", label) for label in labels):
        click.echo("Each number became a label of its own. You may want --edges or --mean.")
    for path in filter(None, written):
        click.echo(f"Wrote {safe_text(str(path))}")


def _write(result: "Replay", title: str, out: Path | None, html: Path | None) -> None:
    from hushgram_common.releases import CsvWriter
    from hushgram_server.web.report import write_report

    if out:
        with out.open("w", encoding="utf-8", newline="") as file:
            writer = CsvWriter(file, with_truth=True)
            for epoch in zip(result.releases, *result.groups.values(), strict=True):
                for release in epoch:
                    writer.write(release)
    if html:
        summary = f"{_reports_sentence(result)} {_error_sentences(result, ' ')}"
        write_report(
            html, title, result.releases, result.metric.kind, summary, groups=result.groups
        )


def _rows_sentence(result: "Replay") -> str:
    lacks = {"time": "a time", "value": "a number", "device": "a device"}
    parts = [f"{rows:,} without {lacks[role]}" for role, rows in result.left_out.items()]
    sentence = f"Read {_counted(result.rows, 'row')} and left out {' and '.join(parts) or 'none'}."
    if result.title_rows:
        sentence += f" Took {_counted(result.title_rows, 'row')} above the header for a title."
    if not result.devices:
        return sentence
    holds, noun = (
        ("all its rows", "answer") if result.metric.events else ("its last value", "value")
    )
    return (
        f"{sentence}\nEach of {_counted(result.devices, 'device')} holds {holds} in an epoch: "
        f"{_counted(result.events, noun)} in all, {result.reports:,} in a device's turn."
    )


def _reports_sentence(result: "Replay") -> str:
    from hushgram_common.clock import format_duration

    metric = result.metric
    empty = sum(not release.reports for release in result.releases)
    return (
        f"Sent {_counted(result.reports, 'report')} at epsilon {metric.epsilon:g} "
        f"({metric.oracle.name}) in {_counted(len(result.releases), 'epoch')} of "
        f"{format_duration(metric.epochs.seconds)}{f', {empty:,} empty' if empty else ''}. "
        f"Each report was counted once.{_late_sentences(result)}"
    )


def _late_sentences(result: "Replay") -> str:
    if result.lateness is None:
        return ""
    late, unsent = result.lateness.late, result.lateness.unsent
    return (
        "\nA real device sends its events at its next run. So "
        f"{late:,} ({late / result.reports:.0%}) would have come late,\n"
        f"and counted in a later epoch, and {unsent:,} have no later run in this file."
    )


def _error_sentences(result: "Replay", between: str) -> str:
    reading, errors = result.metric.kind.reading, result.errors
    sentences = error_sentences(errors, "In one epoch", reading, errors.theory)
    if (in_groups := result.group_errors).epochs:
        # A published figure of a small group is a ratio of noise, which says nothing.
        estimate, _, covered = error_sentences(in_groups, "Within a group", reading)
        sentences.append(f"{estimate} {covered}")
    return between.join(sentences)


def _counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
