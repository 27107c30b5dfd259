"""Sends uploads until each has a final receipt, within bounds of time and tries."""

import time
from collections.abc import Sequence

import grpc

from hushgram_client.connection import Connection
from hushgram_client.schedule import backoff
from hushgram_common.errors import UnavailableError
from hushgram_common.v1.collector_pb2 import Receipt, Upload
from hushgram_common.v1.collector_pb2_grpc import CollectorStub

DELIVERED = (Receipt.ACCEPTED, Receipt.DUPLICATE)
RETRYABLE = (Receipt.TOO_EARLY, Receipt.RETRY_LATER)

_LONGEST_CALL = 30.0  # A connection that died in silence must not take all the time there is.


def send_uploads(
    connection: Connection,
    uploads: Sequence[Upload],
    *,
    deadline: float,
    tries: int,
    longest_backoff: float = 1.0,
) -> list[Receipt]:
    """Return each upload's last receipt; RETRY_LATER stands in where none came.

    `deadline` is on `time.monotonic`. A refused token raises, as trying again cannot help.
    """
    stub = CollectorStub(connection.channel)  # type: ignore[no-untyped-call]
    receipts = [Receipt(status=Receipt.RETRY_LATER, detail="time ran out")] * len(uploads)
    waiting = list(range(len(uploads)))
    for failures in range(tries):
        unanswered = iter(waiting)
        call = stub.UploadReports(
            iter([uploads[index] for index in waiting]),
            timeout=min(deadline - time.monotonic(), _LONGEST_CALL),
            metadata=connection.metadata,
        )
        try:
            for receipt, index in zip(call, unanswered, strict=False):
                receipts[index] = receipt
        except grpc.RpcError as error:
            if not isinstance(problem := connection.explain(error), UnavailableError):
                raise problem from None
            for index in unanswered:
                receipts[index] = Receipt(status=Receipt.RETRY_LATER, detail=str(problem))
        waiting = [index for index in waiting if receipts[index].status in RETRYABLE]
        pause = backoff(failures, 0.1, longest_backoff)
        if not waiting or failures + 1 == tries or time.monotonic() + pause >= deadline:
            break
        time.sleep(pause)
    return receipts
