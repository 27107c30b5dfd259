"""Adds up the measurements of a span, or of two periods.

A sum has the bins of every group, and readers ask for one group after another. So the last few
sums are kept. Otherwise, reading every group would take time in the square of their number.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from hushgram_common.arrays import Floats
from hushgram_common.bins import Bins
from hushgram_server.query import strings
from hushgram_server.query.recent import Recent
from hushgram_server.query.scheduler import Steps
from hushgram_server.store import release_parts, releases
from hushgram_server.store.catalog import Served
from hushgram_server.store.database import Database
from hushgram_server.store.release_parts import Measured, Reports
from hushgram_server.track.compare import Contrast, PeriodShares
from hushgram_server.track.estimate import Estimate
from hushgram_server.track.span import Span

_KEPT = 4  # Of each sort.


class SpanSum(NamedTuple):
    turnout: Reports
    bins: Bins
    measured: tuple[Floats, Estimate] | None  # None if all its epochs are repeats or empty.


class PeriodSums(NamedTuple):
    turnouts: tuple[Counter[int], Counter[int]]
    devices: Floats  # Of each period, in its fresh releases.
    bins: Bins
    measured: tuple[PeriodShares, PeriodShares] | None  # None unless both have such devices.


@dataclass
class _RunningSum:
    """The sum of the releases in `epochs`."""

    epochs: range
    span: Span = field(default_factory=Span)
    turnout: Counter[int] = field(default_factory=Counter)
    releases: int = 0

    def add(self, release: Measured) -> None:
        self.releases += 1
        self.turnout.update(release.turnout)
        if release.mixture:
            self.span.add(release.epoch, release.mixture)

    def remove(self, release: Measured) -> None:
        self.releases -= 1
        self.turnout -= Counter(release.turnout)
        if release.mixture:
            self.span.remove(release.epoch, release.mixture)

    def result(self) -> SpanSum:
        return SpanSum(dict(sorted(self.turnout.items())), self.span.bins, self.span.estimate())


class Sums:
    def __init__(self, database: Database) -> None:
        self.database = database
        self._spans, self._periods = Recent[SpanSum](_KEPT), Recent[PeriodSums](_KEPT)
        self._sliding = Recent[_RunningSum](_KEPT)

    def of_span(self, served: Served, epochs: range) -> Steps[SpanSum]:
        if known := self._spans.get(key := (served.id, epochs)):
            return known
        running = yield from self._moved(served, _RunningSum(epochs[:0]), epochs)
        return self._spans.keep(key, running.result())

    def of_sliding_span(
        self, served: Served, epochs: range, length: int, releases: int
    ) -> Steps[SpanSum]:
        """For spans of one `length` that each end an epoch later. This one holds `releases`."""
        running = self._sliding.take((served.id, length, epochs.stop - 1))
        if running and running.epochs.start <= epochs.start < running.epochs.stop:
            yield from self._moved(served, running, epochs)
        # Retention may have deleted a release before it could be taken out of the sum.
        if not running or (running.epochs, running.releases) != (epochs, releases):
            running = yield from self._moved(served, _RunningSum(epochs[:0]), epochs)
        found = running.result()
        self._sliding.keep((served.id, length, epochs.stop), running)
        return found

    def of_periods(self, served: Served, periods: tuple[range, range]) -> Steps[PeriodSums]:
        # A text is compared on the strings that its newest release lists.
        if known := self._periods.get(key := (served.id, periods, served.readable)):
            return known
        contrast, turnouts = Contrast(), (Counter[int](), Counter[int]())
        for period, epochs in sorted(enumerate(periods), key=lambda each: each[1].start):
            for epoch, own, _, mixture in self._measured_in(served, epochs):
                turnouts[period].update(own)
                if mixture:
                    contrast.add(period, epoch, mixture)
                yield
        devices = contrast.devices()
        measured = contrast.periods() if devices.all() else None
        return self._periods.keep(key, PeriodSums(turnouts, devices, contrast.bins, measured))

    def _moved(self, served: Served, running: _RunningSum, to: range) -> Steps[_RunningSum]:
        for release in self._measured_in(served, range(running.epochs.stop, to.stop)):
            running.add(release)
            yield
        for release in self._measured_in(served, range(running.epochs.start, to.start)):
            running.remove(release)
            yield
        running.epochs = to
        return running

    def _measured_in(self, served: Served, epochs: range) -> Iterator[Measured]:
        if code := served.metric.kind.code:
            yield from strings.measured_alike(self.database, served, code, epochs)
            return
        while epochs:
            # One transaction for each page, since a long one would let SQLite's log grow.
            with self.database.read() as session:
                page = releases.first_page(session, served, epochs)
                found = release_parts.measured(session, served, page)
            yield from found
            epochs = range(page.stop, epochs.stop)
