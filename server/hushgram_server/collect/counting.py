"""Counts many uploads in one transaction, each exactly once."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import compress
from operator import not_
from typing import NamedTuple

from hushgram_common.errors import InputError
from hushgram_common.limits import MAX_PAYLOAD_BYTES, UPLOAD_ID_BYTES
from hushgram_common.oracles import Oracle
from hushgram_common.v1.collector_pb2 import Upload
from hushgram_server.collect import verdicts
from hushgram_server.collect.verdicts import Verdict
from hushgram_server.store import tallies
from hushgram_server.store.catalog import Catalog, Served
from hushgram_server.store.database import Database, Session


class _Reports(NamedTuple):
    position: int  # Among the uploads of this commit.
    id: bytes
    number: int
    payload: bytes


def count_uploads(
    database: Database,
    catalog: Catalog,
    known: Mapping[str, Served],
    uploads: Sequence[Upload],
    now: float,
) -> list[Verdict]:
    """Return a verdict for each upload, after the commit. `known` may be a moment old."""
    results = [verdicts.ACCEPTED] * len(uploads)
    groups: dict[tuple[str, int, bytes], list[_Reports]] = defaultdict(list)
    for position, upload in enumerate(uploads):
        reports = _Reports(position, upload.id, upload.count, upload.payload)
        groups[upload.metric, upload.epoch, upload.fingerprint].append(reports)

    admitted: dict[tuple[int, int], list[_Reports]] = defaultdict(list)
    for (name, epoch, fingerprint), group in groups.items():
        served = known.get(name)
        if served is None:
            _give(verdicts.unknown_metric(name), group, results)
        elif refusal := _refusal(served, epoch, fingerprint, now):
            _give(refusal, group, results)
        elif sound := _well_formed(served, group, results):
            admitted[served.id, epoch] += sound
    if admitted:
        with database.write() as session:
            # In order, so that replicas cannot deadlock.
            for (metric_id, epoch), group in sorted(admitted.items()):
                # No epoch closes while we hold this, so the mark stays as we read it.
                session.lock(metric_id, exclusive=False)
                _count(session, catalog.one(session, metric_id), epoch, group, results)
    return results


def _refusal(served: Served, epoch: int, fingerprint: bytes, now: float) -> Verdict | None:
    name = served.metric.name
    if served.retired:
        return verdicts.retired(name)
    if fingerprint not in served.fingerprints:
        return verdicts.wrong_fingerprint(name)
    if epoch >= served.open_epochs(now).stop and epoch > served.mark:
        return verdicts.too_early(name, epoch)
    return None


def _well_formed(served: Served, group: list[_Reports], results: list[Verdict]) -> list[_Reports]:
    """Check all at once. Only where that fails, look closer."""
    try:
        _check(served.metric.oracle, group)
    except InputError as error:
        if len(group) == 1:
            _give(verdicts.malformed(served.metric.name, str(error)), group, results)
            return []
        halves = group[: len(group) // 2], group[len(group) // 2 :]
        return [reports for half in halves for reports in _well_formed(served, half, results)]
    return group


def _check(oracle: Oracle, group: list[_Reports]) -> None:
    width = oracle.report_bytes
    for _, upload_id, number, payload in group:
        if len(upload_id) != UPLOAD_ID_BYTES:
            raise InputError(f"the id has {len(upload_id)} bytes; use {UPLOAD_ID_BYTES}")
        if not 0 < len(payload) == number * width <= MAX_PAYLOAD_BYTES:
            raise InputError(
                f"a count of {number} came with {len(payload)} bytes; "
                f"send {width} for each report, from one report up to 1 MiB"
            )
    oracle.check(*_joined(group))


def _count(
    session: Session, served: Served, epoch: int, group: list[_Reports], results: list[Verdict]
) -> None:
    if epoch <= served.mark:
        _give(verdicts.epoch_closed(served.metric.name, epoch), group, results)
        return
    is_new = tallies.claim_ids(session, served.id, epoch, [reports.id for reports in group])
    new = list(compress(group, is_new))
    _give(verdicts.DUPLICATE, list(compress(group, map(not_, is_new))), results)
    if new:
        payload, number = _joined(new)
        tally = served.metric.oracle.tally(payload, number)
        tallies.add(session, served.id, tallies.OpenTally(epoch, number, tally))


def _joined(group: list[_Reports]) -> tuple[bytes, int]:
    return b"".join([reports.payload for reports in group]), sum([r.number for r in group])


def _give(verdict: Verdict, group: list[_Reports], results: list[Verdict]) -> None:
    for reports in group:
        results[reports.position] = verdict
