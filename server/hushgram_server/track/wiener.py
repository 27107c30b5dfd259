"""An empirical Wiener filter: it keeps each wave of a noisy series as far as a pilot has it.

The pilot is an earlier estimate of the same series. Arrays have a row for each epoch and a column
for each bin, and the noise has variance 1.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from hushgram_common.arrays import Floats
from hushgram_server.track import constants as c


def denoise(measured: Floats, pilot: Floats) -> Floats:
    """Average two views: long windows on each bin, and short ones on bins that move together."""
    changes = np.diff(pilot, axis=0)
    _, directions = np.linalg.eigh(changes.T @ changes)
    together = _filter(measured @ directions, pilot @ directions, c.SHORT_WINDOW) @ directions.T
    return np.asarray((together + _filter(measured, pilot, c.LONG_WINDOW)) / 2)


def _filter(measured: Floats, pilot: Floats, window: int) -> Floats:
    """Filter windows that overlap by half, and add them up. The series is mirrored at its ends."""
    epochs = len(measured)
    half = min(window // 2, 2 ** epochs.bit_length())
    taper = np.sin(np.pi * (np.arange(2 * half) + 0.5) / (2 * half))
    spectra = []
    for series in measured, pilot:
        padded = np.pad(series.T, ((0, 0), (half, half + -epochs % half)), "symmetric")
        frames = sliding_window_view(padded, 2 * half, axis=1)[:, ::half]
        means = (frames @ taper**2 / half)[..., None]  # The pilot's are kept.
        spectra.append(np.fft.rfft((frames - means) * taper))
    power = c.PILOT_POWER / half * (spectra[1].real ** 2 + spectra[1].imag ** 2)
    frames = (np.fft.irfft(spectra[0] * (power / (1 + power))) + means * taper) * taper
    joined = frames[:, 1:, :half] + frames[:, :-1, half:]
    return np.asarray(joined.reshape(len(joined), -1).T[:epochs])
