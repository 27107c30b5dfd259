"""`hushgram replay`: what readers would have seen, had a file's events come from devices."""

from pathlib import Path
from typing import Any

import click

from hushgram_common.errors import InputError
from hushgram_common.limits import MAX_COUNTED_EVENTS, MAX_SET_LABELS, MAX_TEXT_BYTES
from hushgram_server.cli.file_options import check_outputs, check_range, spelling_options
from hushgram_server.cli.options import example, progress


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

    from hushgram_server.cli.replay_output import print_summary, write_files
    from hushgram_server.lab.replay import replay
    from hushgram_server.lab.tables.events import Columns
    from hushgram_server.lab.tables.spelling import Spelling

    columns = Columns(time, value, device, by)
    result = replay(events, columns, table, Spelling(**spelling), progress, hindsight)
    # Files come first: a closed pipe, as in `| head`, ends the command.
    write_files(result, f"{value} in {events.name}" + ", in hindsight" * hindsight, out, html)
    print_summary(result, out, html)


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
