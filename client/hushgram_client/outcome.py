"""What a flush did for one metric."""

from datetime import datetime
from enum import StrEnum
from typing import NamedTuple

from hushgram_common.clock import format_time


class Status(StrEnum):
    SENT = "sent"  # The server confirmed this epoch's report.
    QUEUED = "queued"  # The report is in the outbox, and a later flush sends it.
    REFUSED = "refused"  # The server will never take the report.
    ALREADY_REPORTED = "already reported"
    NOT_ITS_TURN = "not its turn"
    BUDGET_SPENT = "budget spent"  # Of this window, or of the metric's lifetime.
    DISABLED = "disabled"
    FAILED = "failed"  # The device's state cannot be used, so nothing was spent or sent.


class Outcome(NamedTuple):
    status: Status
    next_turn: datetime | None = None  # The start of the next epoch in which it will report.
    detail: str = ""

    def __str__(self) -> str:
        detail = f" ({self.detail})" if self.detail else ""
        turn = f"; its next turn starts at {format_time(self.next_turn)}" if self.next_turn else ""
        return f"{self.status}{detail}{turn}"
