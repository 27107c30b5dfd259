"""Since when devices have been able to reach the store, and how long epochs wait for them."""

from collections.abc import Sequence

from hushgram_common.clock import Clock
from hushgram_server.store.outages import Downtime

_LONGEST_PAUSE = 5.0
_MINUTE = 60  # A device's first retries come within this long.
_HOUR = 3_600  # No pause between its retries is longer.


class Uptime:
    """A start, a failure, a pause and a jump of the clock all count as an outage."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._since = clock()
        self._last_beat: float | None = None
        self._measured: tuple[float | None, Sequence[Downtime]] = None, ()

    def interrupt(self) -> None:
        self._since = self._clock()

    def beat(self) -> None:
        """Call this several times a second: a gap of `_LONGEST_PAUSE` counts as an outage.

        Under a manual clock it is never called, so that clock may jump freely.
        """
        self._since = self.since(now := self._clock())
        self._last_beat = now

    def since(self, now: float) -> float:
        beat = self._last_beat
        return self._since if beat is None or abs(now - beat) < _LONGEST_PAUSE else now

    def measured(self, since: float, outages: Sequence[Downtime]) -> None:
        """Take the store's outages, up to the one that ended at `since`."""
        # Any that ended later were another replica's alone, since this one was serving.
        self._measured = since, [outage for outage in outages if outage.ended <= since]

    def held_until(self, now: float, grace: float) -> float:
        """Return the moment before which no epoch with this grace may close."""
        since, (measured_since, outages) = self.since(now), self._measured
        if since != measured_since:
            return since + grace
        waits = (ended + min(_time_to_retry(ended - began), grace) for began, ended in outages)
        return max(waits, default=since)


def _time_to_retry(outage: float) -> float:
    """Return how soon after an outage of this many seconds every running device has retried.

    A device doubles its pause after each failure, so it retries within twice the outage. One whose
    call timed out pauses for longer, but for less than an hour.
    """
    return _MINUTE + max(2 * outage, min(12 * outage, _HOUR))
