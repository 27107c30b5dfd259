"""`hushgram replay`: what readers would have seen, had a file's events come from devices."""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from hushgram_common.errors import InputError
from hushgram_common.kinds import Reading
from hushgram_server.cli.error_sentences import error_sentences
from hushgram_server.cli.file_options import check_outputs, spelling_options
from hushgram_server.cli.options import example, progress

if TYPE_CHECKING:
    from hushgram_server.lab.replay import Replay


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
@click.option("--device", metavar="COL", help="The column of devices. Without it, each row is one.")
@click.option("--window", type=int, default=1, help="A device reports once in this many epochs.")
@click.option("--decoys", metavar="F", type=float, help="As in metrics.toml, with its default.")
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
    device: str | None,
    window: int,
    decoys: float | None,
    out: Path | None,
    html: Path | None,
    **spelling: Any,
) -> None:
    """Try local privacy on a file of events.

    EVENTS is CSV, TSV, Parquet or JSON Lines, gzipped or not. Its rows go through the real oracle,
    server and reader on this machine, and the result is shown beside the truth.
    """
    if window > 1 and device is None:
        raise InputError("--window needs --device COL, as without it each row is a new device")
    table = {**_kind(edges, mean), "epsilon": epsilon, "window": window, "epoch": epoch}
    if decoys is not None:
        table["decoys"] = decoys
    check_outputs(events, out, html)

    from hushgram_server.lab.replay import replay
    from hushgram_server.lab.tables.events import Columns
    from hushgram_server.lab.tables.spelling import Spelling

    result = replay(events, Columns(time, value, device), table, Spelling(**spelling), progress)
    # Files come first: a closed pipe, as in `| head`, ends the command.
    _write(result, f"{value} in {events.name}", out, html)
    _show(result, out, html)


def _kind(edges: str | None, mean: str | None) -> dict[str, Any]:
    if edges is not None and mean is not None:
        raise InputError("--edges and --mean ask two different questions; give one of them")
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
    click.echo(f"{format_release(result.overall, result.metric.kind.name)}\n")
    click.echo(_error_sentences(result, "\n"))
    labels = [] if result.metric.kind.takes_numbers else result.metric.table["labels"]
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
            for release in result.releases:
                writer.write(release)
    if html:
        summary = f"{_reports_sentence(result)} {_error_sentences(result, ' ')}"
        write_report(html, title, result.releases, result.metric.kind.name, summary)


def _rows_sentence(result: "Replay") -> str:
    lacks = {"time": "a time", "value": "a number", "device": "a device"}
    parts = [f"{rows:,} without {lacks[role]}" for role, rows in result.left_out.items()]
    sentence = f"Read {_counted(result.rows, 'row')} and left out {' and '.join(parts) or 'none'}."
    if result.title_rows:
        sentence += f" Took {_counted(result.title_rows, 'row')} above the header for a title."
    if not result.devices:
        return sentence
    return (
        f"{sentence}\nEach of {_counted(result.devices, 'device')} holds its last value in an "
        f"epoch: {_counted(result.events, 'value')} in all, {result.reports:,} in a device's turn."
    )


def _reports_sentence(result: "Replay") -> str:
    from hushgram_common.clock import format_duration

    metric = result.metric
    empty = sum(not release.reports for release in result.releases)
    return (
        f"Sent {_counted(result.reports, 'report')} at epsilon {metric.epsilon:g} "
        f"({metric.oracle.name}) in {_counted(len(result.releases), 'epoch')} of "
        f"{format_duration(metric.epochs.seconds)}{f', {empty:,} empty' if empty else ''}. "
        "Each report was counted once."
    )


def _error_sentences(result: "Replay", between: str) -> str:
    is_mean = result.metric.kind.reading is Reading.NUMBER
    return between.join(
        error_sentences(result.errors, "In one epoch", is_mean, result.errors.theory)
    )


def _counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
