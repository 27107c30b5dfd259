"""What the parts of one server process share: the store, the clock, and how both are doing."""

import asyncio
import logging
import time
from concurrent.futures import ThreadPoolExecutor

from hushgram_common.clock import Clock
from hushgram_common.errors import UnavailableError
from hushgram_server.observe import monitoring
from hushgram_server.process.uptime import Uptime
from hushgram_server.store.catalog import Catalog, Served
from hushgram_server.store.database import Database

_log = logging.getLogger(__name__)
_QUIET_SECONDS = 10.0


class Context:
    def __init__(self, database: Database, clock: Clock) -> None:
        self.database = database
        self.clock = clock
        self.catalog = Catalog()
        self.uptime = Uptime(clock)
        self.served: dict[str, Served] = {}  # As of the last refresh.
        self.has_database = False
        self.has_room = True
        self._stopping = False
        self._news: dict[str, asyncio.Event] = {}
        self._looking = asyncio.Lock()
        self._looks_begun = self._looks_ended = 0
        self._logged_at: dict[str, float] = {}
        # A thread of its own, so that slow queries cannot pass for an outage.
        self._refresher = ThreadPoolExecutor(1, thread_name_prefix="hushgram-refresh")

    @property
    def ready(self) -> bool:
        return self.has_database and self.has_room and not self._stopping

    def begin_to_stop(self) -> None:
        """Fail the readiness check, and send the watchers to another replica."""
        self._stopping = True
        while self._news:
            self._news.popitem()[1].set()

    async def refresh(self) -> None:
        """Learn what this and other replicas have committed, and wake the watchers."""
        wanted = self._looks_begun + 1
        async with self._looking:
            if self._looks_ended < wanted:  # Otherwise a look that began after this call will do.
                self._looks_begun += 1
                await self._refresh()
                self._looks_ended = self._looks_begun

    async def readable(self, name: str, epoch: int) -> None:
        """Return once readers can get this epoch."""
        while self.served[name].readable < epoch:
            if self._stopping:
                raise UnavailableError("the server is stopping")
            await self._news.setdefault(name, asyncio.Event()).wait()

    def failed(self, step: str, error: Exception) -> None:
        """Note a failure. Devices may have been turned away, so they get one more grace."""
        if isinstance(error, UnavailableError):
            self.uptime.interrupt()
        monitoring.FAILURES.labels(step).inc()
        if time.monotonic() - self._logged_at.get(step, -_QUIET_SECONDS) >= _QUIET_SECONDS:
            self._logged_at[step] = time.monotonic()
            _log.error("%s failed", step, exc_info=error)

    def close(self) -> None:
        self._refresher.shutdown()
        self.database.close()

    async def _refresh(self) -> None:
        try:
            loop = asyncio.get_running_loop()
            served, has_room = await loop.run_in_executor(self._refresher, self._look)
        except (UnavailableError, OSError) as error:
            self.has_database = False
            self.failed("refresh", error)
            return
        if self.has_room and not has_room:
            _log.warning("short of disk space, so uploads must wait")
        before, self.served = self.served, served
        self.has_database, self.has_room = True, has_room
        for name, each in served.items():
            if name not in before or each.readable != before[name].readable:
                monitoring.RELEASED_UNTIL.labels(name).set(each.metric.epochs.end(each.readable))
                self._news.pop(name, asyncio.Event()).set()

    def _look(self) -> tuple[dict[str, Served], bool]:
        with self.database.read() as session:
            return self.catalog.all(session), self.database.has_room()
