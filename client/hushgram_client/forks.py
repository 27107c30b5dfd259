"""Makes a fork wait for the flushes under way.

A child has no threads. It would inherit their import locks, SQLite locks and gRPC channels, and
wait for them for ever.
"""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_LONGEST_WAIT = 30.0

_door = threading.Lock()  # A fork holds it, so that no further flush begins.
_changed = threading.Condition()
_flushes: list[None] = []


@contextmanager
def no_fork() -> Iterator[None]:
    with _door:
        _flushes.append(None)
    try:
        yield
    finally:
        with _changed:
            _flushes.pop()
            _changed.notify_all()


def _before_fork() -> None:
    _door.acquire()
    with _changed:
        _changed.wait_for(lambda: not _flushes, _LONGEST_WAIT)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork, after_in_parent=_door.release, after_in_child=_door.release
    )
