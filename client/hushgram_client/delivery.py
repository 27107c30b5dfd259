"""Takes a device's outbox to the server."""

import os
import threading
from collections.abc import Mapping, Sequence

from hushgram_client.connection import Connection
from hushgram_client.outcome import Status
from hushgram_client.state import Queued
from hushgram_client.uplink import DELIVERED, RETRYABLE, send_uploads
from hushgram_common.addresses import Address
from hushgram_common.channels import open_channel
from hushgram_common.fingerprint import fingerprint
from hushgram_common.metrics import Metric
from hushgram_common.v1.collector_pb2 import Upload

_TRIES = 3
_STATUS_OF = dict.fromkeys(DELIVERED, Status.SENT) | dict.fromkeys(RETRYABLE, Status.QUEUED)

# When its last channel goes, gRPC shuts down in a thread of its own, and a child that is forked
# just then can never start it again. This channel never connects; it only keeps gRPC up, so that
# its own fork handlers apply. A host that has turned those off is safer with the shutdown.
if os.environ.get("GRPC_ENABLE_FORK_SUPPORT", "1").lower() not in ("0", "false", "no"):
    _KEEPS_GRPC_UP = open_channel(Address("127.0.0.1", 0), ca=None)


def own_reports(outbox: Sequence[Queued], metrics: Mapping[str, Metric]) -> list[Queued]:
    """Leave out those of another app that shares the folder. They belong to another server."""
    names = {report.metric for report in outbox}
    known = {name: {fingerprint(metrics[name])} for name in names}
    return [r for r in outbox if bytes.fromhex(r.fingerprint) in known[r.metric]]


def deliver(
    outbox: Sequence[Queued],
    server: str,
    ca: str | os.PathLike[str] | None,
    token: str | None,
    *,
    deadline: float,
) -> dict[Queued, tuple[Status, str]]:
    """Return each report's fate and its reason. The channel does not outlive the call, so it
    never crosses a fork or links one turn to the next."""
    # Where no thread can start, as in an atexit handler before Python 3.12.3, gRPC would hang.
    threading.Thread().start()
    uploads = [
        Upload(
            metric=report.metric,
            fingerprint=bytes.fromhex(report.fingerprint),
            epoch=report.epoch,
            id=bytes.fromhex(report.id),
            count=1,
            payload=bytes.fromhex(report.payload),
        )
        for report in outbox
    ]
    with Connection(server, ca, token) as connection:
        receipts = send_uploads(connection, uploads, deadline=deadline, tries=_TRIES)
    return {
        report: (_STATUS_OF.get(receipt.status, Status.REFUSED), receipt.detail)
        for report, receipt in zip(outbox, receipts, strict=True)
    }
