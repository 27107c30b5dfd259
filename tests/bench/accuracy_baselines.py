"""Published ways to release a stream of histograms, written apart from the product.

The L methods are from LDP-IDS (Ren et al., SIGMOD 2022). Uniform, Sample, BD and BA are from
Kellaris et al. (VLDB 2014). All runs advance together: an array has a row for each run.
"""

from functools import partial

import numpy as np

from hushgram_server.lab.evaluate import apportion


class Local:
    """Devices randomize with the better of GRR and OUE. A `part` is of one window's budget."""

    def __init__(self, devices, epsilon, bins, rng):
        self.devices, self.epsilon, self.bins, self.rng = devices, epsilon, bins, rng

    def split(self, part):
        """Return the reports and the epsilon of each: here, all devices at a part of epsilon."""
        return np.full(part.shape, self.devices), self.epsilon * part

    def oracle(self, epsilon):
        odds = np.exp(epsilon)
        grr = self.bins < 3 * odds + 2
        p = np.where(grr, odds / (odds + self.bins - 1), 0.5)
        return grr, p, np.where(grr, p / odds, 1 / (odds + 1))

    def measure(self, fleet, part):
        reports, epsilon = self.split(part)
        grr, p, q = self.oracle(epsilon)
        held = np.array([self.rng.multivariate_hypergeometric(fleet, n) for n in reports.flat])
        # Under GRR a device tells the truth, or else names any bin.
        honest = self.rng.binomial(held, p - q)
        even = np.full(self.bins, 1 / self.bins)
        by_grr = honest + self.rng.multinomial(reports[:, 0] - honest.sum(1), even)
        by_oue = self.rng.binomial(held, p) + self.rng.binomial(reports - held, q)
        return (np.where(grr, by_grr, by_oue) / reports - q) / (p - q)

    def error(self, part):
        reports, epsilon = self.split(part)
        _, p, q = self.oracle(epsilon)
        return (q * (1 - q) / (p - q) ** 2 + (1 - p - q) / (p - q) / self.bins) / reports

    def change(self, fleet, last, part):
        squares = (self.measure(fleet, part) - last) ** 2
        return squares.mean(1, keepdims=True) - self.error(part)


class Population(Local):
    def split(self, part):
        """A part of the devices, each at the whole of epsilon."""
        reports = np.maximum(self.devices * part + 1e-9, 1).astype(int)
        return reports, np.full(part.shape, self.epsilon)


class Curator:
    """Laplace noise on exact counts, whose sensitivity is 2."""

    def __init__(self, devices, epsilon, bins, rng):
        self.devices, self.epsilon, self.bins, self.rng = devices, epsilon, bins, rng

    def measure(self, fleet, part):
        noise = self.rng.laplace(0, self.error(part), (len(part), self.bins))
        return fleet / self.devices + noise

    def error(self, part):
        return 2 / (self.epsilon * part * self.devices)

    def change(self, fleet, last, part):
        distance = np.abs(fleet / self.devices - last).mean(1, keepdims=True)
        return distance + self.rng.laplace(0, self.error(part) / self.bins)


def uniform(model, fleets, window, whole):
    return [model.measure(fleet, whole / window) for fleet in fleets]


def sample(model, fleets, window, whole):
    measured = [model.measure(fleet, whole) for fleet in fleets[::window]]
    return np.repeat(measured, window, axis=0)[: len(fleets)]


def mean(model, fleets, window, whole):
    measured = np.array(uniform(model, fleets, window, whole))
    return [measured[max(t + 1 - window, 0) : t + 1].mean(0) for t in range(len(fleets))]


def distribute(model, fleets, window, whole):
    """Half of the budget tests. The offer is half of what is free of the other half."""
    spent, last = np.zeros((window, *whole.shape)), None
    for t, fleet in enumerate(fleets):
        spent[t % window] = 0
        offer = (0.5 - spent.sum(0)) / 2
        last, fresh = release_if_changed(model, fleet, last, offer, whole / (2 * window))
        spent[t % window] = offer * fresh
        yield last


def absorb(model, fleets, window, whole):
    """The offer is a unit for each epoch skipped. A release of k units silences k - 1 epochs."""
    units, last = 0 * whole, None
    for fleet in fleets:
        units = np.minimum(units + 1, window)
        offer = np.maximum(units, 0) / (2 * window)
        last, fresh = release_if_changed(model, fleet, last, offer, whole / (2 * window))
        units = np.where(fresh, 1 - units, units)
        yield last


def release_if_changed(model, fleet, last, offer, test):
    if last is None:
        return model.measure(fleet, offer), True
    usable = np.maximum(offer, 1e-9)
    fresh = (offer > 0) & (model.change(fleet, last, test) > model.error(usable))
    return (np.where(fresh, model.measure(fleet, usable), last) if fresh.any() else last), fresh


def nearest_histograms(signed):
    descending = -np.sort(-signed, axis=-1)
    shifts = (descending.cumsum(-1) - 1) / np.arange(1, signed.shape[-1] + 1)
    return np.maximum(signed - shifts.max(-1, keepdims=True), 0)


def rmse(make_model, rule, truths, setting, runs):
    """Return the error over all bins and all epochs after the first window."""
    model = make_model(setting.devices, setting.epsilon, truths.shape[1], np.random.default_rng(0))
    fleets = [apportion(truth, setting.devices) for truth in truths]
    released = list(rule(model, fleets, setting.window, np.ones((runs, 1))))[setting.window :]
    signed = np.array([np.broadcast_to(each, (runs, truths.shape[1])) for each in released])
    errors = nearest_histograms(signed) - truths[setting.window :, None]
    return float(np.sqrt(np.mean(errors**2)))


LOCAL = {
    "LBU": partial(rmse, Local, uniform),
    "LSP": partial(rmse, Local, sample),
    "LBD": partial(rmse, Local, distribute),
    "LBA": partial(rmse, Local, absorb),
    "LPU": partial(rmse, Population, uniform),
    "LPD": partial(rmse, Population, distribute),
    "LPA": partial(rmse, Population, absorb),
    "MEAN": partial(rmse, Population, mean),
}
TRUSTED = {
    "Uniform": partial(rmse, Curator, uniform),
    "Sample": partial(rmse, Curator, sample),
    "BD": partial(rmse, Curator, distribute),
    "BA": partial(rmse, Curator, absorb),
}
