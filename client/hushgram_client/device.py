"""The device: holds values in memory, and reports them randomized when it is its turn."""

import os
import threading
import time
from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING, Self

from hushgram_client.forks import no_fork, prepare_for_grpc
from hushgram_client.outcome import Outcome, Status
from hushgram_client.schedule import Schedule
from hushgram_client.state import Queued, StateDir
from hushgram_client.turns import take_turn
from hushgram_common.addresses import DEFAULT_SERVER, Address
from hushgram_common.clock import Clock, ManualClock
from hushgram_common.errors import InputError
from hushgram_common.metrics import Metric
from hushgram_common.metrics_file import MetricsSource, find_metric, load_metrics

if TYPE_CHECKING:
    from hushgram_client.controls import Controls


class Device:
    """Reports every declared metric, set or not, once in each of its turns.

        with Device("metrics.toml", server="127.0.0.1:7480", state_dir="state") as device:
            device.set("browser", "firefox")

    While it is open, a thread reports at a random moment of each turn; `close` reports what is
    still due. A wrong file, metric name or type of value raises `InputError`. A failing network
    or disk never raises: `flush` and `close` return what happened, within `timeout` seconds.
    """

    def __init__(
        self,
        metrics: MetricsSource,
        server: str = DEFAULT_SERVER,
        state_dir: str | os.PathLike[str] | None = None,
        *,
        values: Mapping[str, object] | None = None,
        enabled: bool = True,
        timeout: float = 5.0,
        ca: str | os.PathLike[str] | None = None,
        token: str | None = None,
        clock: Clock = time.time,
    ) -> None:
        if not 0 < timeout <= 86_400:
            raise InputError(f"timeout must be above 0 and at most 86400 seconds, not {timeout}")
        self._metrics = load_metrics(metrics)
        self._server = (str(Address.parse(server)), ca, token)
        self._state_dir = StateDir(state_dir, clock)
        self._enabled = enabled
        self._timeout = timeout
        self._clock = clock
        self._values = {name: metric.kind.encode(None) for name, metric in self._metrics.items()}
        for name, value in (values or {}).items():
            self.set(name, value)
        self._closed = False
        self._wake = threading.Event()
        self._unfinished = False
        self._thread = threading.Thread(target=self._run, name="hushgram-device", daemon=True)
        # No moment ever comes on a clock that stands still.
        if not self._why_disabled() and not isinstance(clock, ManualClock):
            self._thread.start()

    def set(self, name: str, value: object) -> None:
        """Keep a value in memory for the next report. `None` is no value."""
        kind = find_metric(self._metrics, name).kind
        try:
            self._values[name] = kind.encode(value)
        except InputError as error:
            raise InputError(f'metric "{name}": {error}') from None

    def flush(self) -> dict[str, Outcome]:
        """Report now each metric whose turn it is, and send the outbox."""
        outcomes = self._flush(self._metrics.values())
        if self._unfinished and self._thread.is_alive():
            self._wake.set()
        return outcomes

    def close(self) -> dict[str, Outcome]:
        """Flush for the last time. Closing again does nothing."""
        if self._closed:
            return {}
        self._closed = True
        deadline = time.monotonic() + self._timeout
        outcomes = self._flush(self._metrics.values())
        if self._thread.is_alive():
            self._wake.set()
            self._thread.join(deadline - time.monotonic())
        return outcomes

    @property
    def controls(self) -> "Controls":
        """What this device's owner can see and choose."""
        from hushgram_client.controls import Controls

        return Controls(self._metrics, self._state_dir.path, clock=self._clock)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _run(self) -> None:
        schedule = Schedule(self._metrics.values(), self._clock())
        failed: list[Metric] = []
        while not self._closed:
            now = self._clock()
            due = schedule.due(now)
            if due or schedule.retry_is_due(now):
                outcomes = self._flush({metric.name: metric for metric in due + failed}.values())
                failed = [
                    self._metrics[n] for n, o in outcomes.items() if o.status is Status.FAILED
                ]
                if due or not (self._unfinished or failed):
                    schedule.stop_retrying()
                if self._unfinished or failed:
                    schedule.retry_later(self._clock())
            if self._wake.wait(schedule.sleep(self._clock())):
                self._wake.clear()
                schedule.retry_later(self._clock())

    def _flush(self, due: Collection[Metric]) -> dict[str, Outcome]:
        if reason := self._why_disabled():
            return {metric.name: Outcome(Status.DISABLED, detail=reason) for metric in due}
        deadline = time.monotonic() + self._timeout
        try:
            with no_fork():
                outcomes, now, outbox = self._queue(due, deadline)
        except Exception as error:  # A guest must not crash its host, whatever the disk does.
            detail = f"cannot use the state in {self._state_dir.path}: {error}"
            return {metric.name: Outcome(Status.FAILED, detail=detail) for metric in due}
        fates = self._send(outbox, deadline) if outbox else {}
        self._unfinished = any(status is Status.QUEUED for status, _ in fates.values())
        for report, fate in fates.items():
            if outcome := outcomes.get(report.metric):
                is_current = report.epoch == self._metrics[report.metric].epochs.at(now)
                outcomes[report.metric] = outcome.after(*fate, is_current=is_current)
        return outcomes

    def _queue(
        self, due: Collection[Metric], deadline: float
    ) -> tuple[dict[str, Outcome], float, list[Queued]]:
        """Commit the spends and their reports together. Nothing is sent before this returns."""
        with self._state_dir.transaction(deadline - time.monotonic()) as state:
            choices = self._state_dir.choices(deadline - time.monotonic())
            now, values = self._snapshot()
            if choices.opted_out:
                outcome = Outcome(Status.DISABLED, detail="its owner has opted out")
                return {metric.name: outcome for metric in due}, now, []
            outcomes = {m.name: take_turn(state, choices, m, now, values[m.name]) for m in due}
            return outcomes, now, [report for report in state.outbox if self._sends(report, now)]

    def _sends(self, report: Queued, now: float) -> bool:
        """A report that was made while the clock was ahead waits for its epoch."""
        metric = self._metrics.get(report.metric)
        return metric is not None and report.epoch <= metric.epochs.at(now)

    def _snapshot(self) -> tuple[float, dict[str, float]]:
        """Return values that were held in the returned second, and so in its epochs."""
        while True:
            before, values, after = self._clock(), self._values.copy(), self._clock()
            if int(before) == int(after):
                return after, values

    def _send(self, outbox: list[Queued], deadline: float) -> dict[Queued, tuple[Status, str]]:
        fates = {}
        try:
            prepare_for_grpc()
            with no_fork():
                from hushgram_client.delivery import deliver, own_reports  # This imports gRPC.

                if outbox := own_reports(outbox, self._metrics):
                    fates = deliver(outbox, *self._server, deadline=deadline)
                if settled := {r.id for r, fate in fates.items() if fate[0] is not Status.QUEUED}:
                    with self._state_dir.transaction(deadline - time.monotonic()) as state:
                        state.forget(settled)
        except Exception as error:  # What stays in the outbox is sent again, and counted once.
            return fates or dict.fromkeys(outbox, (Status.QUEUED, str(error)))
        return fates

    def _why_disabled(self) -> str:
        if os.environ.get("DO_NOT_TRACK", "").lower() not in ("", "0", "false"):
            return "DO_NOT_TRACK is set"
        return "" if self._enabled else "the app has turned it off"
