"""What a replay's devices really held, and how far from it theory puts the releases."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from hushgram_common.arrays import Floats
from hushgram_common.metrics import Metric
from hushgram_common.releases import Release
from hushgram_server.lab.scoring import Errors
from hushgram_server.publish.terms import Terms
from hushgram_server.track.readout import Readout


class Truth:
    """Counts every device that ran in an epoch, whether or not it was its turn."""

    def __init__(self, metric: Metric) -> None:
        self.reports: Counter[int] = Counter()  # By epoch, as are the next two.
        self._devices: Counter[int] = Counter()
        self._sums: dict[int, Floats] = {}
        self._counts: dict[int, Floats] = {}
        self._rounding: dict[int, Floats] = {}
        self._metric = metric
        self._kind = metric.kind

    def add(self, epoch: int, encoded: Floats, reports: int) -> None:
        for totals, measure in (
            (self._sums, self._kind.true_sums),
            (self._counts, self._kind.true_counts),
            (self._rounding, self._kind.rounding_variance),
        ):
            totals[epoch] = totals.get(epoch, 0.0) + measure(encoded)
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
        devices, readout = self._devices[release.epoch], Readout.of(self._metric)
        shares = self._counts[release.epoch] / devices

        def of_figures(variance: Floats) -> Floats:
            return readout.moments(shares, variance).of_sums

        added = terms.added_variance(release.epsilon_spent, reports)
        variance = of_figures(terms.noise.variance(shares, reports) + added)
        if self._kind.rounds:  # The model allows for more than values that differ will add.
            rounding = self._rounding[release.epoch] / devices
            spread = of_figures(shares * (1 - shares)) - of_figures(rounding)
            variance = np.maximum(variance - spread / self._metric.stride / reports, 0.0)
        return variance

    def _shown(self, sums: Floats, devices: int) -> tuple[float, ...]:
        return tuple((sums / devices).tolist())


class ReplayErrors(Errors):
    def __init__(self, releases: Sequence[Release], truth: Truth) -> None:
        super().__init__(releases)
        self.theory = truth.theory(releases)
