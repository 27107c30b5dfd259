"""The versions under which apps built on the first release report.

That release had no decoys and rounded a mean to two levels, so it reads the same `metrics.toml` as
another version. It also let labels be appended within a `capacity`, with no new version.
"""

import hashlib
from collections.abc import Iterable, Iterator

from hushgram_common.fingerprint import FINGERPRINT_BYTES, encode_field, fields, fingerprint
from hushgram_common.metrics import Metric
from hushgram_common.metrics_file import parse_resolved

_CHANGES_BY_KIND: dict[str, dict[str, object]] = {
    "flag": {},
    "category": {},
    "buckets": {},
    "mean": {"levels": 2, "oracle": "grr", "k": 1},
}


def readings(versions: Iterable[Metric]) -> dict[bytes, Metric]:
    """Return how the first release reads these versions' files, by each fingerprint it accepts."""
    found: dict[bytes, Metric] = {}
    for version in versions:
        changes = _CHANGES_BY_KIND.get(version.kind.name)
        if changes is not None and version.decoys and not (version.events or version.by):
            old = parse_resolved(version.name, version.resolved() | changes | {"decoys": 0})
            found = {mark: old for _, mark in with_fewer_labels(old)} | found
            found[fingerprint(old)] = old
    return found


def with_fewer_labels(metric: Metric) -> Iterator[tuple[int, bytes]]:
    """Yield the number of bins and the fingerprint for each shorter start of its list of labels.

    The labels come last in a fingerprint, so one pass gives them all.
    """
    labels = metric.table.get("labels", ())
    hashed = list(map(encode_field, fields(metric)))
    digest = hashlib.sha256(b"".join(hashed[: len(hashed) - len(labels)]))
    for size, label in enumerate(labels[:-1], start=len(metric.kind.bins) - len(labels) + 1):
        digest.update(encode_field(label))
        yield size, digest.digest()[:FINGERPRINT_BYTES]
