"""Replays a file of events through the real oracle, channel, store, publisher and reader."""

import os
import re
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from hushgram_client.fleet import Gateway, draw_phases
from hushgram_client.reader import Reader
from hushgram_common.arrays import Floats, Ints
from hushgram_common.bins import NONE, OTHER
from hushgram_common.errors import HushgramError, InputError
from hushgram_common.limits import MAX_NAME_LENGTH
from hushgram_common.metrics import Metric
from hushgram_common.metrics_file import parse_metric
from hushgram_common.releases import Release
from hushgram_server.lab.local import LocalServer
from hushgram_server.lab.replay_truth import ReplayErrors, Truth
from hushgram_server.lab.tables.events import READING_STEPS, Columns, Events, open_events
from hushgram_server.lab.tables.spelling import Spelling

MAX_CELLS = 5_000_000

# Small epochs are sent and closed together, so that they share their commits.
_EPOCHS_TOGETHER = 256
_REPORTS_TOGETHER = 100_000

Progress = Callable[[str, int], AbstractContextManager[Any]]
"""Given a label and a total, it opens a bar that has `update(steps)`."""


@dataclass(frozen=True)
class Replay:
    metric: Metric
    title_rows: int  # Above the header.
    rows: int
    left_out: dict[str, int]  # Rows, by what they lack: a "time", a "value" or a "device".
    devices: int  # Zero if no column names them.
    events: int  # With devices, one for each epoch in which each of them ran.
    releases: list[Release]  # With their truth, for each epoch up to the last that has a report.
    overall: Release
    errors: ReplayErrors

    @property
    def reports(self) -> int:
        return sum(release.reports for release in self.releases)


def replay(
    path: str | os.PathLike[str],
    columns: Columns,
    table: dict[str, Any],
    spelling: Spelling,
    progress: Progress,
) -> Replay:
    """`table` declares the metric, except for a category's labels, which the file gives."""
    # A wrong option should fail now, and not after a long read.
    metric = _metric(columns.value, table, labels=["any"])
    with ExitStack() as stack:
        with progress("Reading", READING_STEPS) as bar:
            events = stack.enter_context(
                open_events(path, columns, metric.kind, metric.epochs, spelling, bar.update)
            )
        labels = _name_bins(events.labels)
        metric = _metric(columns.value, table, labels)
        _check_size(metric, events)
        start = metric.epochs.start(events.epochs[0])
        server = stack.enter_context(LocalServer({metric.name: metric}, start=start))
        with progress("Reporting", events.count) as bar:
            truth = _report(server, metric, events, labels, bar.update)
        releases, overall = _read(server, metric, events.epochs, truth)
    return Replay(
        metric=metric,
        title_rows=events.title_rows,
        rows=events.rows,
        left_out=events.left_out,
        devices=events.devices,
        events=events.count,
        releases=releases,
        overall=overall,
        errors=ReplayErrors(releases, truth),
    )


def _report(
    server: LocalServer,
    metric: Metric,
    events: Events,
    labels: Sequence[str],
    advance: Callable[[int], None],
) -> Truth:
    """Send the reports, and close each epoch once all of its own are in."""
    truth = Truth(metric)
    phases = draw_phases(events.devices, metric.stride)
    codes = np.array([metric.kind.encode(label) for label in (*labels, None)])
    waiting: list[tuple[int, Floats] | tuple[int, Floats, Ints]] = []
    with Gateway(server.address) as gateway:
        for epoch, encoded, devices in events.batches():
            server.clock.now = metric.epochs.start(epoch)
            if not metric.kind.takes_numbers:
                encoded = codes[np.nan_to_num(encoded, nan=len(labels)).astype(np.int64)]
            if events.devices:
                due = phases[devices] == epoch % metric.stride
                waiting.append((epoch, encoded[due], devices[due]))
            else:
                waiting.append((epoch, encoded))
            truth.add(epoch, encoded, reports=len(waiting[-1][1]))
            reports = sum(len(batch[1]) for batch in waiting)
            if len(waiting) >= _EPOCHS_TOGETHER or reports >= _REPORTS_TOGETHER:
                gateway.send_epochs(metric, waiting, timeout=3_600)
                waiting.clear()
                server.advance(0)
            advance(len(encoded))
        gateway.send_epochs(metric, waiting, timeout=3_600)
    if not truth.reports.total():
        raise InputError("no device ran in its turn, so none reported; choose a shorter --window")
    server.advance()
    return truth


def _read(
    server: LocalServer, metric: Metric, epochs: range, truth: Truth
) -> tuple[list[Release], Release]:
    first, last = epochs[0], epochs[-1]
    with Reader(server.address) as reader:
        releases = [
            replace(release, truth=truth.of(release.epoch))
            for release in reader.stream(metric.name, first_epoch=first, last_epoch=last)
        ]
        counted = {release.epoch: release.reports for release in releases if release.reports}
        if counted != +truth.reports:
            raise HushgramError(
                f"{truth.reports.total():,} reports were sent and {sum(counted.values()):,} were "
                "released, or some in the wrong epoch; check the temporary folder's free space"
            )
        span = reader.span(metric.name, first_epoch=first, last_epoch=last)
    return releases, replace(span, truth=truth.overall())


def _metric(column: str, table: dict[str, Any], labels: Sequence[str]) -> Metric:
    name = "_".join(re.findall(r"\w+", column, re.ASCII))[:MAX_NAME_LENGTH] or "value"
    if table["kind"] == "category":
        table = {**table, "labels": [label for label in labels if label != OTHER]}
    return parse_metric(name, table)


def _name_bins(labels: Sequence[str]) -> list[str]:
    """Bin `none` is for empty cells, so a file's own "none" gets quotes.

    No label is unknown here, so its "other" has bin `other` to itself, unless it is all there is.
    """
    reserved = NONE if list(labels) != [OTHER] else OTHER
    quoted = f'"{reserved}"'
    while quoted in labels:
        quoted = f'"{quoted}"'
    return [quoted if label == reserved else label for label in labels]


def _check_size(metric: Metric, events: Events) -> None:
    epochs, bins = len(events.epochs), len(metric.kind.bins)
    if epochs * bins > MAX_CELLS:
        raise InputError(
            f"{epochs:,} epochs of {bins:,} bins are over the limit of {MAX_CELLS:,} cells; "
            "choose a longer --epoch, merge rare labels, or look for a stray time"
        )
