"""What a replay's devices really held, and how far the releases are from it."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hushgram_common.arrays import Floats
from hushgram_common.kinds import Mean
from hushgram_common.metrics import Metric
from hushgram_common.releases import Release
from hushgram_common.reports import clamped, to_slots
from hushgram_server.publish.terms import Terms


class Errors(NamedTuple):
    """Root mean squares over all bins and all epochs with reports. A mean's are in its units."""

    published: float
    estimate: float
    theory: float  # Of one epoch's reports and the publisher's noise, before any grouping.
    covered: float  # The part of the truths that lie inside their 95% intervals.


class Truth:
    """Counts every device that ran in an epoch, whether or not it was its turn."""

    def __init__(self, metric: Metric) -> None:
        self.reports: Counter[int] = Counter()  # By epoch, as are the next two.
        self._devices: Counter[int] = Counter()
        # Each bin's count. For a mean, the sums of the values and of their squares, from 0 to 1.
        self._sums: dict[int, Floats] = {}
        self._metric = metric
        self._kind = kind = metric.kind
        self._range = (kind.lower, kind.upper - kind.lower) if isinstance(kind, Mean) else (0, 1)

    def add(self, epoch: int, encoded: Floats, reports: int) -> None:
        if isinstance(self._kind, Mean):
            lower, width = self._range
            scaled = (clamped(self._kind, encoded) - lower) / width
            sums = np.array([scaled.sum(), np.square(scaled).sum()])
        else:
            sums = np.bincount(to_slots(self._kind, encoded), minlength=self._kind.size) * 1.0
        self._sums[epoch] = self._sums.get(epoch, 0.0) + sums
        self._devices[epoch] += len(encoded)
        self.reports[epoch] += reports

    def of(self, epoch: int) -> tuple[float, ...]:
        """Return one number for each bin, or none if no device ran."""
        return self._shown(self._sums[epoch], self._devices[epoch]) if epoch in self._sums else ()

    def overall(self) -> tuple[float, ...]:
        return self._shown(np.sum(list(self._sums.values()), axis=0), self._devices.total())

    def errors(self, releases: Sequence[Release]) -> Errors:
        terms = Terms.of(self._metric)
        means = []
        for release in releases:
            if release.reports:
                truth = np.array(release.truth)
                squares = np.square([release.published - truth, release.estimate - truth])
                inside = (release.low <= truth) & (truth <= release.high)
                means.append(np.mean([*squares, self._variance(terms, release), inside], axis=1))
        *variances, covered = np.mean(means, axis=0).tolist()
        published, estimate, theory = np.sqrt(variances).tolist()
        return Errors(published, estimate, theory, covered)

    def _variance(self, terms: Terms, release: Release) -> Floats:
        reports = release.reports
        shares = self._sums[release.epoch] / self._devices[release.epoch]
        variance = terms.noise.variance(shares, reports)
        variance += terms.added_variance(release.epsilon_spent, reports)
        if not isinstance(self._kind, Mean):
            return variance
        # The model knows only the mean, and so allows for more than values that differ will add.
        spread = shares[1] - shares[0] ** 2
        variance = np.maximum(variance[:1] - spread / self._metric.stride / reports, 0.0)
        return np.asarray(variance * self._range[1] ** 2)

    def _shown(self, sums: Floats, devices: int) -> tuple[float, ...]:
        lower, width = self._range
        return tuple((lower + width * sums[: len(self._kind.bins)] / devices).tolist())
