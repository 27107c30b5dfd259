"""Spans of one length that each end an epoch later. Each costs two epochs, however long it is."""

from collections.abc import Callable
from typing import Generic, Protocol, TypeVar

from hushgram_server.query.recent import Recent
from hushgram_server.query.scheduler import Steps
from hushgram_server.store.catalog import Served


class RunningSum(Protocol):
    epochs: range
    releases: int  # How many it holds.

    def move(self, served: Served, to: range) -> Steps[None]:
        """Add the epochs past its end, and take out those before the new start."""


S = TypeVar("S", bound=RunningSum)
T = TypeVar("T")


class Sliding(Generic[S]):
    def __init__(self, most: int) -> None:
        self._sums = Recent[S](most)

    def read(
        self,
        served: Served,
        epochs: range,
        length: int,
        releases: int,
        empty: Callable[[], S],
        result: Callable[[S], T],
    ) -> Steps[T]:
        """Return the `result` of the next span of that `length`, or of a lone one if it is 0.

        The store has `releases` in that span.
        """
        # The last one ended an epoch earlier, or was this very span, for another group.
        earlier, same = ((served.id, length, stop) for stop in (epochs.stop - 1, epochs.stop))
        running = self._sums.take(earlier) or self._sums.take(same)
        if running and running.epochs.start <= epochs.start < running.epochs.stop:
            yield from running.move(served, epochs)
        # Retention may have deleted a release before it could be taken out of the sum.
        if not running or (running.epochs, running.releases) != (epochs, releases):
            running = empty()
            yield from running.move(served, epochs)
        found = result(running)
        if length:
            self._sums.keep(same, running)
        return found
