import numpy as np

from hushgram_common.basic import unbiased_count
from hushgram_common.errors import InputError
from hushgram_common.randomness import biased_bytes, coins, uniform_below
from hushgram_common.rounding import odds, truth_probability


class Oracle:
    k = 0

    def __init__(self, size, epsilon):
        self.size, self.epsilon, self.report_bytes = size, epsilon, (size + 7) // 8
        self.setup()
        p, q = self.p, self.q
        self.variance = (p * (1 - p) + (size - 1) * q * (1 - q)) / (p - q) ** 2

    def perturb(self, bins):
        bins = np.asarray(bins).ravel().astype(np.int64)
        if bins.size and not (bins.min() >= 0 and bins.max() < self.size):
            raise InputError("a bin is out of range")
        step = max(1, 2**20 // self.size)
        return b"".join(self.draw(bins[i : i + step]).tobytes() for i in range(0, len(bins), step))

    def rows(self, payload, count):
        if len(payload) != count * self.report_bytes:
            raise InputError("the payload has the wrong length")
        return np.frombuffer(payload, np.uint8).reshape(count, self.report_bytes)

    def tally(self, payload, count):
        bits = np.unpackbits(self.rows(payload, count), axis=1, count=self.size, bitorder="little")
        return bits.sum(axis=0, dtype=np.int64)

    def recover(self, tally, count):
        return unbiased_count(np.asarray(tally), count, self.p, self.q)

    def check(self, payload, count):
        rows = self.rows(payload, count)
        if self.size % 8 and (rows[:, -1] >> self.size % 8).any():
            raise InputError("a padding bit is set")
        if self.k and (np.bitwise_count(rows).sum(axis=1) != self.k).any():
            raise InputError("a report has the wrong number of bins")


class Grr(Oracle):
    name, k = "grr", 1

    def setup(self):
        self.p = truth_probability(self.epsilon, 1, self.size - 1)
        self.q = (1 - self.p) / (self.size - 1)
        self.report_bytes = 1 if self.size <= 256 else 2

    def draw(self, bins):
        lies = uniform_below(self.size - 1, len(bins))
        lies += lies >= bins
        return np.where(coins(self.p, len(bins)), bins, lies).astype(f"<u{self.report_bytes}")

    def tally(self, payload, count):
        self.check(payload, count)
        return np.bincount(np.frombuffer(payload, f"<u{self.report_bytes}"), minlength=self.size)

    def check(self, payload, count):
        if count and self.rows(payload, count).view(f"<u{self.report_bytes}").max() >= self.size:
            raise InputError("a bin is out of range")


class Oue(Oracle):
    name = "oue"

    def setup(self):
        self.p, self.q = 0.5, 1 - truth_probability(self.epsilon)

    def draw(self, bins):
        rows = biased_bytes(self.q, len(bins) * self.report_bytes).reshape(len(bins), -1)
        at, mask = (np.arange(len(bins)), bins >> 3), (1 << (bins & 7)).astype(np.uint8)
        rows[at] = rows[at] & ~mask | mask * coins(self.p, len(bins))
        rows[:, -1] &= 255 >> -self.size % 8
        return rows


class Sue(Oue):
    name = "sue"

    def setup(self):
        self.p = truth_probability(self.epsilon / 2)
        self.q = 1 - self.p


class Subset(Oracle):
    name = "subset"

    def setup(self):
        d, e = self.size, odds(self.epsilon)
        k = max(1, int(d / (e + 1)))
        self.k = k = k + (k * (k + 1) * e**2 < (d - k) * (d - k - 1))
        self.p = truth_probability(self.epsilon, k, d - k)
        self.q = (k - self.p) / (d - 1)

    def draw(self, bins):
        n, d = len(bins), self.size
        bits = np.zeros((n, d), bool)
        keep = coins(self.p, n)
        left = self.k - keep
        for i in range(d - 1):
            bits[:, i] = uniform_below(d - 1 - i, n) < left
            left -= bits[:, i]
        bits[:, -1] = bits[np.arange(n), bins]
        bits[np.arange(n), bins] = keep
        return np.packbits(bits, axis=1, bitorder="little")
