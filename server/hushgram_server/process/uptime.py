"""Since when devices have been able to reach the store through this server."""

from hushgram_common.clock import Clock

_LONGEST_PAUSE = 5.0


class Uptime:
    """A start, a failure, a pause and a jump of the clock all count as an outage."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._since = clock()
        self._last_beat: float | None = None

    def interrupt(self) -> None:
        self._since = self._clock()

    def beat(self) -> None:
        """Call this several times a second. Without any call, time may pass at any pace."""
        self._since = self.since(now := self._clock())
        self._last_beat = now

    def since(self, now: float) -> float:
        beat = self._last_beat
        return self._since if beat is None or abs(now - beat) < _LONGEST_PAUSE else now
