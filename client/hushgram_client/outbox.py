"""Reports that are paid for and not yet delivered: how long each is kept, and when it is tried."""

from typing import NamedTuple

from hushgram_client.schedule import jitter
from hushgram_common.clock import Epochs

# Above the most metrics that a file may declare, so that one turn's reports always fit.
MAX_OUTBOX = 2_000

_LONGEST_OUTAGE = 86_400  # How far an outage can stretch a report's grace.

_LONGEST_PAUSE = 3_000.0  # Under an hour, so that a server that is back is soon found.
_FIRST_PAUSE = 15.0
_PAUSE_FOR_A_SECOND_WAITED = 900  # So that waiting takes about 4 seconds of an hour.
_QUICK_SECONDS = 0.5
_FREE_QUICK_FAILURES = 2  # They cost the host little, and most are over by the next run.


class Pause(NamedTuple):
    """A backoff that lasts across runs: `seconds` without a try, from the last failure on."""

    failures: int = 0
    since: float = 0.0
    seconds: float = 0.0

    def after_failure(self, now: float, waited: float) -> "Pause":
        doublings = min(self.failures - _FREE_QUICK_FAILURES, 20)
        seconds = _FIRST_PAUSE * 2.0**doublings if doublings >= 0 else 0.0
        if waited >= _QUICK_SECONDS:
            seconds = max(seconds, waited * _PAUSE_FOR_A_SECOND_WAITED)
        return Pause(self.failures + 1, now, jitter(min(seconds, _LONGEST_PAUSE), 0.2))

    def holds(self, report: "Queued", now: float) -> bool:
        """It ends early for a report that is running out of time, and if the clock is set back."""
        patience = max(report.grace_ends - self.since, report.grace) / 4
        return 0 <= now - self.since < min(self.seconds, patience)


class Queued(NamedTuple):
    """One randomized report, under the version that made it. Bytes are in hexadecimal."""

    metric: str
    fingerprint: str
    epoch: int
    id: str
    payload: str
    epoch_seconds: int
    grace: float
    pause: Pause = Pause()  # While the server answers, but cannot take this report yet.

    @property
    def grace_ends(self) -> float:
        return Epochs(self.epoch_seconds).end(self.epoch) + self.grace

    def has_begun(self, now: float) -> bool:
        """A report that was made while the clock was ahead waits for its epoch."""
        return self.epoch <= Epochs(self.epoch_seconds).at(now)

    def is_dead(self, now: float, outage: Pause) -> bool:
        """A server holds its epochs open for up to a grace after an outage, so each failure to
        reach it starts the grace again."""
        renewed = min(outage.since + self.grace, self.grace_ends + _LONGEST_OUTAGE)
        return now >= (max(self.grace_ends, renewed) if outage.failures else self.grace_ends)


def trimmed(outbox: list[Queued]) -> list[Queued]:
    """Past the limit, drop the reports whose grace ends first."""
    excess = len(outbox) - MAX_OUTBOX
    if excess <= 0:
        return outbox
    dropped = set(sorted(outbox, key=lambda report: report.grace_ends)[:excess])
    return [report for report in outbox if report not in dropped]
