"""Makes a fork wait for the flushes under way.

A child has no threads. It would inherit their import locks, SQLite locks and gRPC channels, and
wait for them for ever.
"""

import functools
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_LONGEST_WAIT = 30.0

_door = threading.RLock()  # A fork holds it, so that no further flush begins.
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


@functools.cache
def prepare_for_grpc() -> None:
    """Call this outside `no_fork`, before gRPC is imported.

    gRPC needs the locks that these modules take before a fork, so a fork must wait for us first.
    The hook that was registered last runs first.
    """
    with no_fork():
        import concurrent.futures.thread  # noqa: F401
        import logging  # noqa: F401
    _register()


def _before_fork() -> None:
    _door.acquire()
    with _changed:
        _changed.wait_for(lambda: not _flushes, _LONGEST_WAIT)


def _register() -> None:
    if hasattr(os, "register_at_fork"):
        with _door:
            os.register_at_fork(
                before=_before_fork, after_in_parent=_door.release, after_in_child=_door.release
            )


_register()
