"""Made-up streams, run through `evaluate`, for the tracker's tests and its benchmark."""

import numpy as np

from hushgram_common.oracles import oracle
from hushgram_server.lab.evaluate import evaluate
from hushgram_server.lab.streams import Stream
from hushgram_server.publish.measurement import NoiseModel
from hushgram_server.publish.mixture import Mixture, Part


def stream_of(rows):
    rows = np.asarray(rows, float)
    return Stream(tuple(f"bin {i}" for i in range(rows.shape[1])), rows, None, None)


def run(rows, setting, seed=0):
    return list(evaluate(stream_of(rows), setting, seed))


def column(releases, name):
    return np.array([getattr(release, name) for release in releases])


def errors_after_a_jump(shares, setting, calm, seed):
    """After `calm` epochs, bin 1 gains ten standard errors of one epoch, from bin 0.

    Return bin 1's error in the next three epochs, in standard errors.
    """
    chosen = oracle("auto", len(shares), setting.epsilon)
    noise = NoiseModel(chosen.p, chosen.q, setting.window)
    error = np.sqrt(noise.variance(shares, setting.devices // setting.window)[1])
    jumped = np.array(shares)
    jumped[:2] += -10 * error, 10 * error
    releases = run([shares] * calm + [jumped] * 3, setting, seed)[calm:]
    return np.abs(column(releases, "estimate")[:, 1] - jumped[1]) / error


def names(size):
    return tuple(f"bin {i}" for i in range(size))


def alone(measurement, noise=None, bins=None):
    """Return the mixture of one version. Its devices add no noise unless told to."""
    bins = bins or names(len(measurement.shares))
    return Mixture([Part(0, bins, measurement.reports, noise or NoiseModel.exact(), measurement)])
