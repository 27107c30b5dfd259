"""The public terms on which a lane publishes: its budget, and what its tally means."""

from dataclasses import dataclass
from fractions import Fraction
from typing import Self

from hushgram_common.metrics import Metric, exact
from hushgram_server.publish.laplace import laplace_variance
from hushgram_server.publish.measurement import NoiseModel

# One device moves a histogram's tally down by one in one bin and up by one in another.
HISTOGRAM_SENSITIVITY = 2
# A flag or a mean is published from the tally of its second slot alone.
ONE_TALLY_SENSITIVITY = 1


@dataclass(frozen=True, slots=True)
class Terms:
    epsilon: Fraction  # For any `window` consecutive turns of the lane.
    window: int
    noise: NoiseModel
    sensitivity: int = HISTOGRAM_SENSITIVITY

    @classmethod
    def of(cls, metric: Metric) -> Self:
        one_tally = NoiseModel.of(metric).mirrored
        sensitivity = ONE_TALLY_SENSITIVITY if one_tally else HISTOGRAM_SENSITIVITY
        return cls(exact(metric.publish_epsilon), metric.turns, NoiseModel.of(metric), sensitivity)

    def gain(self, reports: float) -> float:
        """Return how far a whole share moves a tally."""
        return reports * (self.noise.p - self.noise.q)

    def added_variance(self, epsilon: Fraction | float, reports: float) -> float:
        """Return the variance of a share whose tally is noised at a cost of `epsilon`."""
        return laplace_variance(float(epsilon) / self.sensitivity) / self.gain(reports) ** 2

    def plain_variance(self, reports: float) -> float:
        """Return what plain noise would add: a release in every turn, at epsilon / w."""
        return self.added_variance(self.epsilon / self.window, reports)
