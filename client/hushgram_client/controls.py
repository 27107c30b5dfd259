"""What the owner of a device can see and choose."""

import math
import os
import sqlite3
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from fractions import Fraction

from hushgram_client.state import StateDir
from hushgram_client.turns import is_capped, lifetime_cap
from hushgram_common.clock import Clock, format_duration
from hushgram_common.errors import HushgramError, InputError
from hushgram_common.metrics import Metric
from hushgram_common.metrics_file import MetricsSource, find_metric, load_metrics, parse_cap

_TIMEOUT = 10.0


@dataclass(frozen=True)
class Spending:
    reports: int
    epsilon: Fraction  # Over the device's lifetime.
    queued: int  # Reports that are paid for but not yet delivered.
    cap: float | None
    stopped: bool  # By its cap.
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
        self._dir = StateDir(state_dir, clock)

    def describe(self) -> str:
        """Say in plain words what is collected, and what it has cost."""
        lines = [
            "You have opted out. Nothing is collected."
            if self.opted_out
            else "When this device reports, it sends randomized answers, never plain ones."
        ]
        for name, spending in self.spending().items():
            lines += ["", *_describe(self._metrics[name], spending)]
        return "\n".join(lines)

    def spending(self) -> dict[str, Spending]:
        with self._clear_errors(), self._dir.transaction(_TIMEOUT) as state:
            choices = self._dir.choices(_TIMEOUT)
            ledgers = {name: state.ledger(name) for name in self._metrics}
            return {
                name: Spending(
                    reports=sum(run.reports for run in ledger.runs),
                    epsilon=ledger.spent(),
                    queued=len(state.queued(name)),
                    cap=lifetime_cap(choices, self._metrics[name]),
                    stopped=is_capped(ledger, choices, self._metrics[name]),
                    complete=not state.was_damaged,
                )
                for name, ledger in ledgers.items()
            }

    @property
    def opted_out(self) -> bool:
        with self._clear_errors():
            return self._dir.choices(_TIMEOUT).opted_out

    def opt_out(self) -> None:
        """Stop reporting and empty the outbox. The ledger stays, so opting in refills nothing."""
        self._choose_opted_out(True)
        with self._clear_errors(), self._dir.transaction(_TIMEOUT) as state:
            state.forget({report.id for report in state.outbox})

    def opt_in(self) -> None:
        self._choose_opted_out(False)

    def set_cap(self, name: str, epsilon: float | None) -> None:
        """Stop a metric before its lifetime's spending passes `epsilon`. `None` lifts the cap."""
        find_metric(self._metrics, name)
        try:
            cap = None if epsilon is None else parse_cap(epsilon)
        except InputError as error:
            raise InputError(f'the cap of metric "{name}" {error}') from None
        with self._clear_errors(), self._dir.choices_file.edit(_TIMEOUT) as choices:
            choices["caps"][name] = cap

    def _choose_opted_out(self, opted_out: bool) -> None:
        with self._clear_errors(), self._dir.choices_file.edit(_TIMEOUT) as choices:
            choices["opted_out"] = opted_out

    @contextmanager
    def _clear_errors(self) -> Iterator[None]:
        try:
            yield
        except (OSError, sqlite3.Error) as error:
            raise HushgramError(f"cannot use the state in {self._dir.path}: {error}") from None


def _describe(metric: Metric, spending: Spending) -> Iterator[str]:
    every, window = (
        format_duration(epochs * metric.epochs.seconds) for epochs in (metric.stride, metric.window)
    )
    odds = f"{math.exp(metric.epsilon):,.1f}" if metric.epsilon < 14 else "over a million"
    yield f"{metric.name}: {metric.description}" if metric.description else metric.name
    yield f"  Asks for {metric.kind.question()}, at most once in {every}."
    yield (
        f"  Costs epsilon {metric.epsilon:g} in each {window}: what is sent in that time shifts "
        f"the odds between two possible answers by a factor of at most {odds}."
    )
    since = "" if spending.complete else " since its damaged records were replaced"
    yield (
        f"  Spent{since}: epsilon {float(spending.epsilon):g} on {spending.reports} "
        f"report{'s' * (spending.reports != 1)}, with {spending.queued} waiting to be sent."
    )
    if spending.cap is not None:
        state = "It has stopped for good" if spending.stopped else "It stops"
        yield f"  {state} at its lifetime cap of epsilon {spending.cap:g}."
