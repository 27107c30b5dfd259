"""Refuses readers beyond the limits on pending queries and on open watches."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from hushgram_common import limits
from hushgram_common.errors import UnavailableError
from hushgram_server.observe import monitoring
from hushgram_server.process.health import Health
from hushgram_server.query.replies import Replies
from hushgram_server.query.scheduler import Job
from hushgram_server.store.database import DatabaseError

NO_DATABASE = "the server cannot use its database; try again later"


class Admission:
    """Inside both blocks, a database error is logged in full and a reader gets `NO_DATABASE`."""

    def __init__(self, health: Health, replies: Replies) -> None:
        self._health, self._replies = health, replies
        self._pending = Counter[bool]()  # By whether they are small.
        self._watchers = 0

    @contextmanager
    def query(self, job: Job) -> Iterator[None]:
        if self._pending[job.is_small] >= limits.MAX_PENDING_QUERIES:
            raise UnavailableError("the server has too many queries; try again later")
        self._pending[job.is_small] += 1
        try:
            with self._hiding_database_errors():
                yield
        finally:
            self._pending[job.is_small] -= 1

    @contextmanager
    def watch(self) -> Iterator[None]:
        if self._watchers >= limits.MAX_WATCHERS:
            self._replies.hang_up_on_stalled()
            raise UnavailableError(f"{limits.MAX_WATCHERS:,} watchers is the limit; try later")
        self._watchers += 1
        monitoring.WATCHERS.inc()
        try:
            with self._hiding_database_errors():
                yield
        finally:
            self._watchers -= 1
            monitoring.WATCHERS.dec()

    @contextmanager
    def _hiding_database_errors(self) -> Iterator[None]:
        try:
            yield
        except DatabaseError as error:
            self._health.failed("query", error)
            raise UnavailableError(NO_DATABASE) from None
