"""The metrics that the store serves, their versions, and how far each has come."""

import functools
import json
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from itertools import islice
from typing import Any

from hushgram_common.bins import Bins, union
from hushgram_common.kinds.base import Cell
from hushgram_common.limits import MAX_FOUND_STRINGS
from hushgram_common.metrics import Metric
from hushgram_common.metrics_file import parse_resolved
from hushgram_server.store.database import Session
from hushgram_server.track.readout import Readout, shown_bins

SETTINGS = ("description", "unit", "publish_epsilon", "grace", "retention")
"""The keys that only the server uses. They hold for all versions."""

_READOUTS_KEPT = 16
_LACKING_LISTED = 10
_PROGRESS = (
    *("first_epoch", "mark", "readable", "erased", "expired"),
    *("checkpoint", "checkpoint_epoch", "decoded", "hidden"),
)
_SELECT = f"SELECT id, revision, name, {', '.join(_PROGRESS)} FROM metrics"


@dataclass(frozen=True, slots=True, eq=False)
class Version:
    number: int  # From 1, in the order in which the store first served them.
    metric: Metric
    fingerprint: bytes
    retired: bool
    lanes: int  # The first version with this epsilon, window and stride. All such share its lanes.


@dataclass(frozen=True, slots=True, eq=False)
class Versions:
    by_number: Mapping[int, Version]
    by_fingerprint: Mapping[bytes, Version]
    current: Version  # The one that the last server to start declared.
    shown_bins: Bins  # Of those that are not retired.
    lacking: Mapping[int, tuple[Bins, int]]  # A few labels and groups that each lacks, of how many.
    groups: Bins
    most_bins: int  # No release counts more.
    readout: Callable[[Bins, str], Readout]  # Of a release with these bins, for a group.

    @property
    def live(self) -> list[Version]:
        return [version for version in self.by_number.values() if not version.retired]

    def bins_of(self, numbers: Iterable[int]) -> Bins:
        return union(*(self.by_number[number].metric.layout.bins for number in numbers))

    def fleet_shares(self, reports: Mapping[int, int]) -> dict[int, float]:
        """Return each version's share of the devices. One in `stride` of them reports."""
        devices = {n: count * self.by_number[n].metric.stride for n, count in reports.items()}
        total = sum(devices.values())
        return {number: count / total for number, count in devices.items()}


@dataclass(frozen=True, slots=True, eq=False)
class Served:
    id: int
    versions: Versions
    first_epoch: int  # The oldest that readers get.
    mark: int  # The last closed epoch. It alone decides whether an upload is late.
    readable: int  # The tracker has caught up to here, so readers get this epoch and no later.
    erased: int  # No upload id is left of this epoch or an earlier one.
    expired: int  # No release is left of this epoch or an earlier one.
    checkpoint: int  # Names the tracker's saved state; 0 if there is none.
    checkpoint_epoch: int
    decoded: int  # For a kind with a code: its strings are found up to here.
    hidden: int  # 1 once retention has hidden an epoch.

    @property
    def measured(self) -> int:
        """The last epoch whose release is whole, so that the tracker can take it."""
        return self.decoded if self.metric.kind.code else self.mark

    @property
    def metric(self) -> Metric:
        return self.versions.current.metric

    @property
    def retired(self) -> bool:
        return not self.versions.live

    def open_epochs(self, now: float) -> range:
        return range(0) if self.retired else range(self.mark + 1, newest_open(self.metric, now) + 1)


def newest_open(metric: Metric, now: float) -> int:
    """A device's clock may run a little ahead of the server's."""
    return metric.epochs.at(now + min(metric.epochs.seconds / 4, 60))


class Catalog:
    """Definitions live in the database, so that all replicas publish by the same budget."""

    def __init__(self) -> None:
        self._parsed: dict[int, tuple[int, Versions]] = {}  # With the revision that was read.

    def all(self, session: Session) -> dict[str, Served]:
        served = [self._served(session, row) for row in session.execute(f"{_SELECT} ORDER BY id")]
        return {each.metric.name: each for each in served}

    def one(self, session: Session, metric_id: int) -> Served:
        (row,) = session.execute(f"{_SELECT} WHERE id = ?", metric_id)
        return self._served(session, row)

    def locked(self, session: Session, metric_id: int) -> Served:
        """Shut out uploads and other replicas until the transaction ends."""
        session.lock(metric_id, exclusive=True)
        return self.one(session, metric_id)

    def _served(self, session: Session, row: tuple[Any, ...]) -> Served:
        metric_id, revision, name, *progress = row
        parsed = self._parsed.get(metric_id)
        if parsed is None or parsed[0] != revision:
            parsed = self._parsed[metric_id] = revision, _read_versions(session, metric_id, name)
        return Served(metric_id, parsed[1], **dict(zip(_PROGRESS, progress, strict=True)))


def update(session: Session, metric_id: int, **columns: int | str) -> None:
    assignments = ", ".join(f"{column} = ?" for column in columns)
    session.execute(f"UPDATE metrics SET {assignments} WHERE id = ?", *columns.values(), metric_id)


def _read_versions(session: Session, metric_id: int, name: str) -> Versions:
    sql = "SELECT current_version, settings FROM metrics WHERE id = ?"
    ((current, settings),) = session.execute(sql, metric_id)
    by_number: dict[int, Version] = {}
    first_with: dict[tuple[float, int, int], int] = {}
    for number, fingerprint, retired, resolved in session.execute(
        "SELECT version, fingerprint, retired, resolved FROM versions WHERE metric = ? ORDER BY 1",
        metric_id,
    ):
        metric = parse_resolved(name, json.loads(resolved))._replace(**json.loads(settings))
        lanes = first_with.setdefault((metric.epsilon, metric.window, metric.stride), number)
        by_number[number] = Version(number, metric, fingerprint, bool(retired), lanes)
    aliases = session.execute(
        "SELECT fingerprint, version FROM aliases WHERE metric = ?", metric_id
    )
    by_fingerprint = {fingerprint: by_number[number] for fingerprint, number in aliases}
    by_fingerprint |= {version.fingerprint: version for version in by_number.values()}
    return _versions(by_number, by_fingerprint, by_number[current])


def _versions(
    by_number: Mapping[int, Version], by_fingerprint: Mapping[bytes, Version], current: Version
) -> Versions:
    shown = {number: shown_bins(version.metric) for number, version in by_number.items()}
    live = [number for number in by_number if not by_number[number].retired] or [current.number]
    live_shown, ever_shown = union(*(shown[number] for number in live)), union(*shown.values())
    metrics, kind = [version.metric for version in by_number.values()], current.metric.kind
    cells = {n: c for m in metrics for n, c in zip(m.layout.bins, m.layout.cells, strict=True)}

    @functools.lru_cache(maxsize=_READOUTS_KEPT)
    def readout(bins: Bins, group: str) -> Readout:
        if kind.code:
            return Readout([Cell(name) for name in bins], kind.origin, bins, group)
        return Readout([cells[name] for name in bins], kind.origin, ever_shown, group)

    named = {n: (*shown[n], *by_number[n].metric.groups) for n in by_number}
    live_named = dict.fromkeys(name for number in live for name in named[number])

    def lacking(own: set[str]) -> tuple[Bins, int]:
        first = islice((name for name in live_named if name not in own), _LACKING_LISTED)
        return tuple(first), len(live_named) - len(live_named.keys() & own)

    return Versions(
        by_number,
        by_fingerprint,
        current,
        shown_bins=live_shown,
        lacking={number: lacking(set(own)) for number, own in named.items()},
        groups=union(*(metric.groups for metric in metrics)),
        most_bins=len(cells) + (MAX_FOUND_STRINGS if kind.code else 0),
        readout=readout,
    )
