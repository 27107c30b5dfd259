"""Takes a device's outbox to the server."""

import os
from collections.abc import Sequence

from hushgram_client.connection import Connection
from hushgram_client.outcome import Status
from hushgram_client.state import Queued
from hushgram_client.uplink import DELIVERED, RETRYABLE, send_uploads
from hushgram_common.v1.collector_pb2 import Upload


def deliver(
    outbox: Sequence[Queued],
    server: str,
    ca: str | os.PathLike[str] | None,
    token: str | None,
    *,
    deadline: float,
    tries: int,
) -> dict[Queued, tuple[Status, str]]:
    """Return each report's fate and its reason. The channel does not outlive the call, so it
    never crosses a fork or links one turn to the next."""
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
        receipts = send_uploads(connection, uploads, deadline=deadline, tries=tries)
    statuses = dict.fromkeys(DELIVERED, Status.SENT) | dict.fromkeys(RETRYABLE, Status.QUEUED)
    return {
        report: (statuses.get(receipt.status, Status.REFUSED), receipt.detail)
        for report, receipt in zip(outbox, receipts, strict=True)
    }
