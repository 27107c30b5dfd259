"""What a replay's devices really held, and how far from it theory puts the releases."""

from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np

from hushgram_common.arrays import Floats
from hushgram_common.metrics import Metric
from hushgram_common.releases import Release
from hushgram_server.lab.scoring import Errors
from hushgram_server.publish.terms import Terms


class Truth:
    """Counts every device that ran in an epoch, whether or not it was its turn."""

    def __init__(self, metric: Metric) -> None:
        self.reports: Counter[int] = Counter()  # By epoch, as are the next two.
        self._devices: Counter[int] = Counter()
        self._sums: dict[int, Floats] = {}
        self._rounding: defaultdict[int, float] = defaultdict(float)
        self._metric = metric
        self._kind = metric.kind

    def add(self, epoch: int, encoded: Floats, reports: int) -> None:
        sums = self._kind.true_counts(encoded)
        self._sums[epoch] = self._sums.get(epoch, 0.0) + sums
        self._rounding[epoch] += self._kind.rounding_variance(encoded)
        self._devices[epoch] += len(encoded)
        self.reports[epoch] += reports

    def of(self, epoch: int) -> tuple[float, ...]:
        """Return one number for each bin, or none if no device ran."""
        return self._shown(self._sums[epoch], self._devices[epoch]) if epoch in self._sums else ()

    def overall(self) -> tuple[float, ...]:
        return self._shown(np.sum(list(self._sums.values()), axis=0), self._devices.total())

    def theory(self, releases: Sequence[Release]) -> float:
        """Return the error that one epoch's reports and the publisher's noise should give."""
        terms = Terms.of(self._metric)
        variances = [self._variance(terms, each).mean() for each in releases if each.reports]
        return float(np.sqrt(np.mean(variances)))

    def _variance(self, terms: Terms, release: Release) -> Floats:
        reports = release.reports
        shares = self._sums[release.epoch] / self._devices[release.epoch]
        variance = terms.noise.variance(shares, reports)
        variance += terms.added_variance(release.epsilon_spent, reports)
        if self._kind.rounds:  # The model allows for more than values that differ will add.
            rounding = self._rounding[release.epoch] / self._devices[release.epoch]
            spread = shares * (1 - shares) - rounding
            variance = np.maximum(variance - spread / self._metric.stride / reports, 0.0)
        origin = np.array(self._kind.in_units(np.zeros_like(variance)))
        return np.asarray(np.square(self._kind.in_units(np.sqrt(variance)) - origin))

    def _shown(self, sums: Floats, devices: int) -> tuple[float, ...]:
        return self._kind.in_units(sums / devices)


class ReplayErrors(Errors):
    def __init__(self, releases: Sequence[Release], truth: Truth) -> None:
        super().__init__(releases)
        self.theory = truth.theory(releases)
