"""A mixture of versions as one noisy histogram, with the variance of its errors."""

from typing import NamedTuple

import numpy as np

from hushgram_common.arrays import Floats
from hushgram_common.bins import Bins, places
from hushgram_server.publish.mixture import Mixture
from hushgram_server.track.estimate import device_variance


class Observation(NamedTuple):
    shares: Floats
    variance: Floats  # All of it.
    laplace: Floats  # The part that the publisher added.


def observe(mixture: Mixture, bins: Bins, expected: Floats | None = None) -> Observation:
    """Line a mixture up with `bins`.

    The devices' noise is taken at the `expected` shares, unless the measurement rules those out.
    Taking it at the measured shares would trust low measurements more than high ones.
    """
    shares, variance, laplace = np.zeros((3, len(bins)))
    shares[places(mixture.bins, bins)] = mixture.shares
    for weight, part in zip(mixture.weights, mixture.parts, strict=True):
        own, noise, measured = places(part.bins, bins), part.noise, part.measurement
        likely, reports = measured.shares, measured.reports
        if expected is not None:
            reach = 4 * np.sqrt(device_variance(noise, likely, reports) + measured.added_variance)
            likely = np.clip(expected[own], likely - reach, likely + reach)
        variance[own] += weight**2 * device_variance(noise, likely, reports)
        laplace[own] += weight**2 * measured.added_variance
        # The weights are counts of a sample, so the mix has an error of its own.
        apart = -np.clip(shares, 0, 1)
        apart[own] += np.clip(measured.shares, 0, 1)
        variance += weight**2 * noise.sampling / reports * apart**2
    return Observation(shares, variance + laplace + 1e-18, laplace)
