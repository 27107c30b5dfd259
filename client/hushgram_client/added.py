"""The events that an app has added and its state does not hold yet.

Threads and signal handlers add at any moment, so there is no lock. Each operation on a deque is
atomic, and an entry belongs to whoever popped it.
"""

import os
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress

from hushgram_common import limits
from hushgram_common.kinds.base import Events
from hushgram_common.metrics import Metric

Added = dict[str, dict[int, Events]]
"""Events by metric, and then by the epoch in which they were added."""

Take = Callable[[Callable[[str, int], bool]], Added]
"""Takes out the events of the metrics and epochs that a test picks."""

_EPOCHS_KEPT = 2  # More come together only while the state cannot be used.
_MAX_ENTRIES = 2 * _EPOCHS_KEPT * limits.MAX_METRICS  # Summing up leaves half of them at most.


class EventBuffer:
    def __init__(self, metrics: Mapping[str, Metric]) -> None:
        self._metrics = metrics
        # Each names its process. A fork copies them, and only the parent may count them.
        self._entries: deque[tuple[int, str, int, Events]] = deque()

    def add(self, name: str, epoch: int, events: Events) -> None:
        self._entries.append((os.getpid(), name, epoch, events))
        if len(self._entries) > _MAX_ENTRIES:
            self._put_back(self._take_all())

    def clear(self) -> None:
        self._entries.clear()

    @contextmanager
    def lending(self) -> Iterator[Take]:
        """If the block fails, what it took is put back."""
        taken: Added = {}

        def take(is_wanted: Callable[[str, int], bool]) -> Added:
            rest = self._take_all()
            for name, epochs in rest.items():
                taken[name] = {e: epochs.pop(e) for e in list(epochs) if is_wanted(name, e)}
            self._put_back(rest)
            return taken

        try:
            yield take
        except BaseException:
            self._put_back(taken)
            raise

    def _take_all(self) -> Added:
        added: Added = {}
        this_process = os.getpid()
        with suppress(IndexError):  # Another thread is taking them too.
            for _ in range(len(self._entries)):
                process, name, epoch, events = self._entries.popleft()
                if process == this_process:
                    total = added.setdefault(name, {}).setdefault(epoch, {})
                    for event, count in events.items():
                        total[event] = total.get(event, 0) + count
        return added

    def _put_back(self, added: Added) -> None:
        for name, epochs in added.items():
            for epoch in list(epochs)[-_EPOCHS_KEPT:]:
                events = self._metrics[name].kind.thin(epochs[epoch])
                self._entries.append((os.getpid(), name, epoch, events))
