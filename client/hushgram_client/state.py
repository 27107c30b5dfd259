"""All that a device keeps on disk: its phase, ledgers, outbox, and its owner's choices."""

import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from hushgram_client.ledger import Ledger, Run, Terms
from hushgram_client.sealed import Document, SealedFile
from hushgram_common.clock import Clock

# Above the most metrics that a file may declare, so that a turn never evicts its own reports.
MAX_OUTBOX = 2_000


class Queued(NamedTuple):
    """One randomized report, as it will be sent. Bytes are in hexadecimal."""

    metric: str
    fingerprint: str
    epoch: int
    id: str
    payload: str


class Choices(NamedTuple):
    opted_out: bool
    caps: dict[str, float]


class State:
    """The state inside one transaction."""

    def __init__(self, document: Document) -> None:
        self._document = document

    @property
    def was_damaged(self) -> bool:
        return self._document["damaged_at"] is not None

    def phase(self, stride: int) -> int:
        return int(self._document["draw"] % stride)

    def ledger(self, name: str) -> Ledger:
        saved = self._document["ledgers"].get(name, ())
        runs = (Run(Terms(*terms), *rest) for terms, *rest in saved)
        return Ledger(runs, unknown_until=self._document["damaged_at"])

    @property
    def outbox(self) -> list[Queued]:
        return [Queued(*fields) for fields in self._document["outbox"]]

    def queued(self, name: str) -> list[Queued]:
        return [Queued(*fields) for fields in self._document["outbox"] if fields[0] == name]

    def spend(self, ledger: Ledger, report: Queued) -> None:
        """Save the ledger that paid for a report, and queue the report."""
        self._document["ledgers"][report.metric] = ledger.runs
        self._document["outbox"].append(report)
        del self._document["outbox"][:-MAX_OUTBOX]

    def forget(self, ids: set[str]) -> None:
        self._document["outbox"] = [report for report in self.outbox if report.id not in ids]


class StateDir:
    """Choices have a file of their own, so that damage to the ledgers cannot undo an opt-out."""

    def __init__(self, path: str | os.PathLike[str] | None, clock: Clock) -> None:
        # Absolute, because the host may change its directory.
        self.path = os.path.abspath(os.path.expanduser(_default_path() if path is None else path))
        ledgers = os.path.join(self.path, "device.db")
        self._state = SealedFile(
            ledgers,
            new=lambda: _new_state(damaged_at=None),
            after_damage=lambda: _new_state(damaged_at=clock() + _seconds_ahead(ledgers)),
        )
        self.choices_file = SealedFile(
            os.path.join(self.path, "choices.db"),
            new=lambda: Choices(opted_out=False, caps={})._asdict(),
            after_damage=lambda: Choices(opted_out=True, caps={})._asdict(),
        )

    @contextmanager
    def transaction(self, timeout: float) -> Iterator[State]:
        with self._state.edit(timeout) as document:
            yield State(document)

    def choices(self, timeout: float) -> Choices:
        if not self.choices_file.exists():
            return Choices(opted_out=False, caps={})
        with self.choices_file.edit(timeout) as document:
            return Choices(**document)


def _new_state(damaged_at: float | None) -> Document:
    draw = int.from_bytes(os.urandom(8))
    return {"draw": draw, "damaged_at": damaged_at, "ledgers": {}, "outbox": []}


def _seconds_ahead(path: str) -> float:
    """A power cut can both damage a file and reset the clock. The file still has its date."""
    return max(os.stat(path).st_mtime - time.time(), 0)


def _default_path() -> str:
    """One folder for each user. A path that followed the file or the server would refill
    the budget whenever either moved."""
    base = {
        "win32": os.environ.get("LOCALAPPDATA"),
        "darwin": "~/Library/Application Support",
    }.get(sys.platform)
    return os.path.join(os.environ.get("XDG_STATE_HOME") or base or "~/.local/state", "hushgram")
