"""Counts the memory that unread replies hold, over gRPC and HTTP together, and limits it."""

import asyncio
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from hushgram_common.errors import UnavailableError

_COPIES = 2  # Ours, and the one in gRPC's or aiohttp's buffer.
_CALL_BYTES = 2**15  # About what an open call holds beside its reply.
_STALLED_SECONDS = 5.0
_POLL_SECONDS = 0.02


@dataclass(frozen=True, eq=False)
class _Unread:
    size: int
    since: float
    hang_up: Callable[[], None]


class Replies:
    """A reader may be as slow as it likes, until another needs the room that it takes."""

    def __init__(self) -> None:
        self._unread: dict[_Unread, None] = {}  # Oldest first.
        self._bytes = 0

    @contextmanager
    def sending(self, reply: bytes, hang_up: Callable[[], None]) -> Iterator[None]:
        """Count a reply until the network has taken it. `hang_up` must make the sending fail."""
        unread = _Unread(_COPIES * len(reply) + _CALL_BYTES, time.monotonic(), hang_up)
        self._unread[unread] = None
        self._bytes += unread.size
        try:
            yield
        finally:
            self._bytes -= unread.size
            del self._unread[unread]

    async def wait_for_room(self, limit: int, deadline: float) -> None:
        """Return once less than `limit` bytes are held. `deadline` is on `time.monotonic`."""
        while self._bytes >= limit:
            self.hang_up_on_stalled(down_to=limit * 3 // 4)
            if time.monotonic() > deadline:
                raise UnavailableError("other readers hold the server's memory; try again later")
            await asyncio.sleep(_POLL_SECONDS)

    def hang_up_on_stalled(self, down_to: int = 0) -> None:
        left, stalled_since = self._bytes, time.monotonic() - _STALLED_SECONDS
        for unread in self._unread:
            if left <= down_to or unread.since > stalled_since:
                return
            unread.hang_up()
            left -= unread.size
