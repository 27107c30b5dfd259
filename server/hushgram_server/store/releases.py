"""Releases: what the publisher made of each epoch with reports, and each version's part in it."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from hushgram_common.arrays import Floats
from hushgram_common.bins import Bins
from hushgram_server.publish.measurement import Measurement, NoiseModel
from hushgram_server.publish.mixture import Mixture, Part
from hushgram_server.store import sketches
from hushgram_server.store.arrays import from_blob, to_blob
from hushgram_server.store.catalog import Served, Version
from hushgram_server.store.database import Session

_PAGE_CELLS = 2**15
_PAGE_EPOCHS = 512
_IN_RANGE = "metric = ? AND epoch >= ? AND epoch < ?"

Reports = dict[int, int]
"""The reports of each version that had any, in the order of the versions' numbers."""


@dataclass(frozen=True, slots=True)
class Stored:
    epoch: int
    is_fresh: bool  # And not a repeat.
    spent: float  # With the next, the most of any version's.
    window_spent: float
    published: Floats  # For the bins of all its versions.


class StoredPart(NamedTuple):
    reports: int
    spent: float
    measurement: Measurement | None  # None in a repeated release.


class Measured(NamedTuple):
    """What the tracker and spans read of a release."""

    epoch: int
    turnout: Reports
    bins: Bins
    mixture: Mixture | None


def page_size(served: Served) -> int:
    """How many releases to handle at once. It bounds each reply, transaction and queue."""
    return max(1, min(_PAGE_EPOCHS, _PAGE_CELLS // served.versions.most_bins))


def add(session: Session, metric_id: int, release: Stored, parts: Mapping[int, StoredPart]) -> None:
    session.execute(
        """INSERT INTO releases (metric, epoch, is_fresh, spent, window_spent, published)
            VALUES (?, ?, ?, ?, ?, ?)""",
        *(metric_id, release.epoch, int(release.is_fresh), release.spent, release.window_spent),
        to_blob(release.published),
    )
    for version, (reports, spent, measured) in parts.items():
        session.execute(
            """INSERT INTO parts (metric, epoch, version, reports, spent, shares, added_variance)
                VALUES (?, ?, ?, ?, ?, ?, ?)""",
            *(metric_id, release.epoch, version, reports, spent),
            measured and to_blob(measured.shares),
            measured and to_blob(measured.added_variance),
        )


def fill_in(
    session: Session, served: Served, epoch: int, bins: Bins, measured: Mapping[int, Measurement]
) -> None:
    """Complete a release of a kind with a code, once it is decoded and before anyone reads it."""
    if measured:
        weights = served.versions.fleet_shares({n: each.reports for n, each in measured.items()})
        published = np.sum([weights[n] * each.shares for n, each in measured.items()], axis=0)
    else:
        sql = "SELECT published FROM releases WHERE metric = ? AND epoch < ? ORDER BY epoch DESC"
        before = session.execute(f"{sql} LIMIT 1", served.id, epoch)
        published = from_blob(before[0][0]) if before else np.full(len(bins), 1 / len(bins))
    session.execute(
        "UPDATE releases SET is_fresh = ?, published = ? WHERE metric = ? AND epoch = ?",
        *(int(bool(measured)), to_blob(published), served.id, epoch),
    )
    for version, each in measured.items():
        arrays = each.shares, each.added_variance, each.collisions
        session.execute(
            """UPDATE parts SET shares = ?, added_variance = ?, collisions = ?
                WHERE metric = ? AND epoch = ? AND version = ?""",
            *(None if array is None else to_blob(array) for array in arrays),
            *(served.id, epoch, version),
        )


def bins_of(session: Session, served: Served, turnouts: Mapping[int, Reports]) -> dict[int, Bins]:
    """Return each release's bins: the strings that it lists, or else those of its versions."""
    epochs = range(min(turnouts, default=0), max(turnouts, default=0) + 1)
    listed = sketches.listings(session, served, epochs)
    return {
        epoch: listed[epoch].bins if epoch in listed else served.versions.bins_of(turnout)
        for epoch, turnout in turnouts.items()
    }


def first_epoch(session: Session, metric_id: int, epochs: range) -> int | None:
    sql = f"SELECT MIN(epoch) FROM releases WHERE {_IN_RANGE}"
    ((epoch,),) = session.execute(sql, metric_id, epochs.start, epochs.stop)
    return None if epoch is None else int(epoch)


def of(session: Session, metric_id: int, epochs: range) -> dict[int, Stored]:
    rows = session.execute(
        f"SELECT epoch, is_fresh, spent, window_spent, published FROM releases WHERE {_IN_RANGE}",
        *(metric_id, epochs.start, epochs.stop),
    )
    return {
        epoch: Stored(epoch, bool(is_fresh), spent, window_spent, from_blob(published))
        for epoch, is_fresh, spent, window_spent, published in rows
    }


def turnouts(session: Session, metric_id: int, epochs: range) -> dict[int, Reports]:
    sql = f"SELECT epoch, version, reports FROM parts WHERE {_IN_RANGE} ORDER BY epoch, version"
    found: dict[int, Reports] = defaultdict(dict)
    for epoch, version, reports in session.execute(sql, metric_id, epochs.start, epochs.stop):
        found[epoch][version] = reports
    return dict(found)


def first_page(session: Session, served: Served, epochs: range) -> range:
    """Return as much of a range as holds one page of releases."""
    sql = f"SELECT epoch FROM releases WHERE {_IN_RANGE} ORDER BY epoch LIMIT 1 OFFSET ?"
    beyond = session.execute(sql, served.id, epochs.start, epochs.stop, page_size(served))
    return range(epochs.start, beyond[0][0]) if beyond else epochs


def measured(session: Session, served: Served, epochs: range) -> list[Measured]:
    rows = session.execute(
        f"""SELECT epoch, version, reports, shares, added_variance, collisions FROM parts
            WHERE {_IN_RANGE} ORDER BY epoch, version""",
        *(served.id, epochs.start, epochs.stop),
    )
    versions = {number: served.versions.by_number[number].metric for _, number, *_ in rows}
    noises = {number: NoiseModel.of(version) for number, version in versions.items()}
    turnout: dict[int, Reports] = defaultdict(dict)
    for epoch, number, reports, *_ in rows:
        turnout[epoch][number] = reports
    bins = bins_of(session, served, turnout)
    parts: dict[int, list[Part]] = defaultdict(list)
    for epoch, number, reports, *blobs in rows:
        if blobs[0] is not None:
            version = versions[number]
            measurement = Measurement(reports, *(blob and from_blob(blob) for blob in blobs))
            own = bins[epoch] if version.kind.code else version.layout.bins
            devices = reports * version.stride
            parts[epoch].append(Part(number, own, devices, noises[number], measurement))
    return [
        Measured(e, turnout[e], bins[e], Mixture(parts[e]) if e in parts else None) for e in turnout
    ]


def count(session: Session, metric_id: int, epochs: range) -> int:
    sql = f"SELECT COUNT(*) FROM releases WHERE {_IN_RANGE}"
    return int(session.execute(sql, metric_id, epochs.start, epochs.stop)[0][0])


def spending(
    session: Session, served: Served, version: Version, epochs: range
) -> Sequence[tuple[int, float]]:
    """Return each epoch in which the lanes of this version spent, in order, and how much."""
    sharing = [n for n, other in served.versions.by_number.items() if other.lanes == version.lanes]
    return session.execute(
        f"""SELECT epoch, MAX(spent) FROM parts WHERE {_IN_RANGE} AND spent > 0
            AND version IN ({", ".join(map(str, sharing))}) GROUP BY epoch ORDER BY epoch""",
        *(served.id, epochs.start, epochs.stop),
    )
