"""How one server process is doing: whether it is ready, and which of its steps have failed."""

import logging
import time

from hushgram_common.clock import Clock
from hushgram_common.errors import UnavailableError
from hushgram_server.observe import monitoring
from hushgram_server.process.uptime import Uptime

_log = logging.getLogger(__name__)
_QUIET_SECONDS = 10.0  # Between two log lines about one step.


class Health:
    def __init__(self, clock: Clock) -> None:
        self.uptime = Uptime(clock)
        self.has_database = False
        self.has_room = True
        self.can_write = True
        self.stopping = False
        self._logged_at: dict[str, float] = {}

    @property
    def ready(self) -> bool:
        return self.has_database and self.can_write and self.has_room and not self.stopping

    def reached_database(self, *, has_room: bool, can_write: bool) -> None:
        if self.has_room and not has_room:
            _log.warning("short of disk space, so uploads must wait")
        if self.can_write and not can_write:
            _log.warning("the database is read-only, so uploads must wait")
        if not can_write:
            self.uptime.interrupt()
        self.has_database, self.has_room, self.can_write = True, has_room, can_write

    def failed(self, step: str, error: Exception) -> None:
        """Note a failure. Devices may have been turned away, so epochs stay open longer."""
        if isinstance(error, UnavailableError):
            self.uptime.interrupt()
        monitoring.FAILURES.labels(step).inc()
        if time.monotonic() - self._logged_at.get(step, -_QUIET_SECONDS) >= _QUIET_SECONDS:
            self._logged_at[step] = time.monotonic()
            _log.error("%s failed", step, exc_info=error)
