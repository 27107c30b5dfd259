"""What a device has spent on one metric, and so when it may spend again.

The ledger remembers which epochs were spent, not merely the newest. So a clock that is set back
finds them spent, and a clock that visits 2099 blocks only 2099.
"""

from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import TYPE_CHECKING, NamedTuple

from hushgram_common.clock import Epochs
from hushgram_common.metrics import Metric, exact

if TYPE_CHECKING:
    from fractions import Fraction

_MAX_RUNS = 32


class Terms(NamedTuple):
    """The part of a metric's definition that sets the price of a report."""

    epsilon: float
    window: int
    stride: int
    epoch_seconds: int

    @classmethod
    def of(cls, metric: Metric) -> "Terms":
        return cls(metric.epsilon, metric.window, metric.stride, metric.epochs.seconds)


class Run(NamedTuple):
    """`reports` spends under the same terms, the earliest in `first` and the latest in `last`."""

    terms: Terms
    first: int
    last: int
    reports: int

    def blocks(self, terms: Terms) -> range:
        """Return the epochs in which a spend under `terms` could overdraw a window."""
        old = self.terms
        if old.epoch_seconds == terms.epoch_seconds:
            # Spends a stride apart fit a window's budget exactly. Spends under different terms
            # must not share a window of either.
            apart = terms.stride if old == terms else max(old.window, terms.window)
            return range(self.first - apart + 1, self.last + apart)
        reach = max(old.window * old.epoch_seconds, terms.window * terms.epoch_seconds)
        then, now = Epochs(old.epoch_seconds), Epochs(terms.epoch_seconds)
        return range(
            now.at(then.start(self.first) - reach), now.at(then.end(self.last) + reach - 1) + 1
        )


class Ledger:
    def __init__(self, runs: Iterable[Run] = (), unknown_until: float | None = None) -> None:
        """Anything may have been spent up to `unknown_until`, when a damaged state was found."""
        self.runs = list(runs)
        self._unknown_until = unknown_until

    def next_turn(self, metric: Metric, phase: int, epoch: int) -> int:
        """Return the first epoch from `epoch` on that is this phase's turn and may be spent."""
        if self._unknown_until is not None:
            epoch = max(epoch, metric.epochs.at(self._unknown_until) + metric.window)
        epoch += (phase - epoch) % metric.stride
        terms = Terms.of(metric)
        for blocked in sorted((run.blocks(terms) for run in self.runs), key=lambda b: b.start):
            if epoch in blocked:
                epoch = blocked.stop + (phase - blocked.stop) % metric.stride
        return epoch

    def has_reported(self, metric: Metric, epoch: int) -> bool:
        terms = Terms.of(metric)
        return any(run.terms == terms and run.first <= epoch <= run.last for run in self.runs)

    def fits_under(self, cap: float, metric: Metric) -> bool:
        """Whether one more report keeps the lifetime's spending within `cap`."""
        return self._unknown_until is None and self.spent() + metric.report_cost <= exact(cap)

    def spent(self) -> "Fraction":
        costs = (
            exact(run.terms.epsilon) * run.terms.stride / run.terms.window * run.reports
            for run in self.runs
        )
        return sum(costs, exact(0))

    def record(self, metric: Metric, epoch: int) -> None:
        self.runs = sorted([*self.runs, Run(Terms.of(metric), epoch, epoch, 1)])
        # Joining two runs blocks the turns between them, so join those with none between, and
        # others only to bound the ledger's size, the closest first.
        while closest := min(self._neighbours(), default=None):
            turns_apart, index = closest
            if turns_apart > 1 and len(self.runs) <= _MAX_RUNS:
                break
            early, late = self.runs[index : index + 2]
            joined = Run(early.terms, early.first, late.last, early.reports + late.reports)
            self.runs[index : index + 2] = [joined]

    def _neighbours(self) -> Iterator[tuple[float, int]]:
        for index, (early, late) in enumerate(pairwise(self.runs)):
            if early.terms == late.terms:
                yield (late.first - early.last) / early.terms.stride, index
