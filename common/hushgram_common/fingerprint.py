"""The fingerprint of all that gives a report's bits their meaning. docs/wire.md has the layout."""

import hashlib
import struct
from collections.abc import Iterator

from hushgram_common.kinds import Buckets, Category, Mean
from hushgram_common.metrics import Metric

FINGERPRINT_BYTES = 16


def fingerprint(metric: Metric) -> bytes:
    return accepted_fingerprints(metric)[-1]


def accepted_fingerprints(metric: Metric) -> list[bytes]:
    """Return the fingerprint of each shorter list of labels, and last the metric's own."""
    digest = hashlib.sha256(b"".join(map(_encode, _fields(metric))))
    if not isinstance(metric.kind, Category):
        return [digest.digest()[:FINGERPRINT_BYTES]]
    found = []
    for label in metric.kind.labels:
        digest.update(_encode(label))
        found.append(digest.digest()[:FINGERPRINT_BYTES])
    return found


def _fields(metric: Metric) -> Iterator[str | float]:
    kind, oracle = metric.kind, metric.oracle
    yield from ("hushgram.v1", kind.name, metric.epsilon, metric.epochs.seconds)
    yield from (metric.window, metric.stride, oracle.name, oracle.size, oracle.k)
    if isinstance(kind, Buckets):
        yield from kind.edges
    elif isinstance(kind, Mean):
        yield from (kind.lower, kind.upper, kind.default)


def _encode(field: str | float) -> bytes:
    if isinstance(field, str):
        return struct.pack(">I", len(field.encode())) + field.encode()
    return struct.pack(">d", field)
