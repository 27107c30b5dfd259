"""What the owner of a device can see and choose."""

import math
import os
import sqlite3
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from fractions import Fraction

from hushgram_client.state_dir import StateDir
from hushgram_client.turns import lifetime_cap, stopped_by
from hushgram_common.clock import Clock, format_duration
from hushgram_common.decoys import lasting_promise
from hushgram_common.errors import HushgramError, InputError
from hushgram_common.metric_table import parse_cap
from hushgram_common.metrics import Metric, exact
from hushgram_common.metrics_file import MetricsSource, find_metric, load_metrics

_TIMEOUT = 10.0
_YEAR_SECONDS = 365 * 86_400


@dataclass(frozen=True)
class Spending:
    reports: int
    epsilon: Fraction  # Over the device's lifetime, with that of the metrics split by this one.
    by_splits: Fraction  # Their part of it.
    recording: bool  # The state holds a turn's events, which are not randomized yet.
    queued: int  # Reports that are paid for but not yet delivered.
    cap: float | None
    stopped: bool  # By its cap, or by that of its group.
    complete: bool  # False once a damaged state has lost the earlier spending.


class Controls:
    """Choices hold for every program that uses the same state folder, running ones included.

    Unlike a `Device`, this raises when the disk fails: an opt-out must not fail in silence.
    """

    def __init__(
        self,
        metrics: MetricsSource,
        state_dir: str | os.PathLike[str] | None = None,
        *,
        clock: Clock = time.time,
    ) -> None:
        self._metrics = load_metrics(metrics)
        self._dir = StateDir(self._metrics, state_dir, clock)

    def describe(self) -> str:
        """Say in plain words what is collected, and what it has cost."""
        spendings = self.spending()
        lines = [
            "You have opted out: programs that use this folder send nothing."
            if self.opted_out
            else "When this device reports, it sends randomized answers, never plain ones.",
            f"Folder: {self._dir.path}",
        ]
        if not any(spending.reports for spending in spendings.values()):
            lines.append("It records no report of these metrics, so the app may use another one.")
        lines.append("What you see and choose here does not reach a program with another folder.")
        for name, spending in spendings.items():
            lines += ["", *_describe(self._metrics[name], spending, self._metrics)]
        return "\n".join([*lines, "", *_totals(self._metrics, spendings)])

    def spending(self) -> dict[str, Spending]:
        with self._clear_errors(), self._dir.transaction(_deadline()) as state:
            choices = self._dir.choices(_deadline())
            ledgers = {name: state.ledger(name) for name in self._metrics}
            return {
                name: Spending(
                    reports=sum(run.reports for run in ledger.all_runs),
                    epsilon=state.spent_on(name),
                    by_splits=state.spent_on(name) - ledger.spent(),
                    recording=name in state.recordings,
                    queued=len(state.queued(name)),
                    cap=lifetime_cap(choices, self._metrics[name]),
                    stopped=stopped_by(state, choices, self._metrics[name]) is not None,
                    complete=not state.was_damaged,
                )
                for name, ledger in ledgers.items()
            }

    @property
    def opted_out(self) -> bool:
        with self._clear_errors():
            return self._dir.choices(_deadline()).opted_out

    def opt_out(self) -> None:
        """Stop, and erase the outbox and events. The ledger stays, so opting in refills nothing."""
        self._choose_opted_out(True)
        with self._clear_errors(), self._dir.transaction(_deadline()) as state:
            state.erase_answers()

    def opt_in(self) -> None:
        self._choose_opted_out(False)

    def set_cap(self, name: str, epsilon: float | None) -> None:
        """Stop a metric before its lifetime's spending passes `epsilon`. `None` lifts the cap."""
        find_metric(self._metrics, name)
        try:
            cap = None if epsilon is None else parse_cap(epsilon)
        except InputError as error:
            raise InputError(f'the cap of metric "{name}" {error}') from None
        with self._clear_errors(), self._dir.edit_choices(_deadline()) as choices:
            choices["caps"][name] = cap

    def _choose_opted_out(self, opted_out: bool) -> None:
        with self._clear_errors(), self._dir.edit_choices(_deadline()) as choices:
            choices["opted_out"] = opted_out

    @contextmanager
    def _clear_errors(self) -> Iterator[None]:
        try:
            yield
        except (OSError, sqlite3.Error) as error:
            raise HushgramError(f"cannot use the state in {self._dir.path}: {error}") from None


def _deadline() -> float:
    return time.monotonic() + _TIMEOUT


def _totals(metrics: Mapping[str, Metric], spendings: Mapping[str, Spending]) -> Iterator[str]:
    def most(seconds: int) -> float:
        return float(sum(_most_spent(metrics[n], s.cap, seconds) for n, s in spendings.items()))

    window = max(metric.window * metric.epochs.seconds for metric in metrics.values())
    yield "All metrics together"
    yield (
        f"  Cost at most epsilon {most(window):g} in {format_duration(window)}, the longest "
        f"window, and {most(_YEAR_SECONDS):g} in a year."
    )
    spent = sum(each.epsilon - each.by_splits for each in spendings.values())
    yield f"  Spent: epsilon {float(spent):g}."


def _most_spent(metric: Metric, cap: float | None, seconds: int) -> Fraction:
    """Return the cost of all the turns that can start in so many seconds."""
    turns = math.ceil(seconds / (metric.stride * metric.epochs.seconds))
    if cap is not None and math.isfinite(cap):
        turns = min(turns, exact(cap) // metric.report_cost)
    return turns * metric.report_cost


def _most_in_a_window(split: Metric, group: Metric) -> Fraction:
    """Return the cost of all the split's turns that can overlap one of the group's windows."""
    own, other = split.epochs, group.epochs
    lined_up = other.seconds % own.seconds == (other.shift - own.shift) % own.seconds == 0
    epochs = math.ceil(group.window * other.seconds / own.seconds) + (0 if lined_up else 1)
    return math.ceil(epochs / split.stride) * split.report_cost


def _describe(metric: Metric, spending: Spending, metrics: Mapping[str, Metric]) -> Iterator[str]:
    yield f"{metric.name}: {metric.description}" if metric.description else metric.name
    for line in (*_question(metric), *_costs(metric, metrics), *_spent(metric, spending)):
        yield f"  {line}"


def _question(metric: Metric) -> Iterator[str]:
    yield f"Asks for {metric.kind.question()}, at most once in {_length(metric, metric.stride)}."
    if metric.by:
        yield f'The same report also answers "{metric.by.name}".'
    if metric.events:
        yield (
            f"It asks what happened during {_length(metric, 1)}. The folder holds those events, "
            "not yet randomized, until the program first runs after that, or you opt out."
        )


def _costs(metric: Metric, metrics: Mapping[str, Metric]) -> Iterator[str]:
    splits = [each for each in metrics.values() if each.by and each.by.name == metric.name]
    window = metric.window * metric.epochs.seconds
    epsilon = exact(metric.epsilon) + sum(_most_in_a_window(each, metric) for each in splits)
    odds = f"{math.exp(epsilon):,.1f}" if epsilon < 14 else "over a million"
    names = ", ".join(f'"{each.name}"' for each in splits)
    yield (
        f"Costs epsilon {float(epsilon):g} in each {format_duration(window)}"
        + (f", with the reports of {names}" if splits else "")
        + ": what is sent in that time shifts the odds between two possible answers by a factor "
        f"of at most {odds}."
    )
    promise = lasting_promise(metric)
    if metric.decoys:
        bound = math.ceil(promise.epsilon * 100) / 100
        yield f"Each answer that stays the same costs at most epsilon {bound:g} for life."
    yield promise.words


def _spent(metric: Metric, spending: Spending) -> Iterator[str]:
    since = "" if spending.complete else " since its damaged records were replaced"
    splits = f" and on other metrics' reports ({float(spending.by_splits):g} of it)"
    yield (
        f"Spent{since}: epsilon {float(spending.epsilon):g} on {spending.reports} "
        f"report{'s' * (spending.reports != 1)}{splits if spending.by_splits else ''}, "
        f"with {spending.queued} waiting to be sent"
        f"{' and 1 still being recorded' if spending.recording else ''}."
    )
    if spending.cap is not None:
        yield f"Its lifetime cap is epsilon {spending.cap:g}."
    if spending.stopped:
        yield f"It has stopped for good at {'a' if metric.by else 'its'} lifetime cap."


def _length(metric: Metric, epochs: int) -> str:
    return format_duration(epochs * metric.epochs.seconds)
