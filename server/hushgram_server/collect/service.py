"""The `Collector` RPC."""

import asyncio
from typing import Any

import grpc
from google.protobuf.message import DecodeError

from hushgram_common.v1.collector_pb2 import Receipt, Upload
from hushgram_server.access import Role, Tokens, bearer_token
from hushgram_server.collect import verdicts
from hushgram_server.collect.intake import Intake
from hushgram_server.collect.verdicts import Verdict

# A sender that is this far ahead of its receipts is not read from until it catches up.
_MAX_UNANSWERED = 64

_Call = grpc.aio.ServicerContext[bytes, Receipt]
_Unanswered = asyncio.Queue[tuple[bytes, asyncio.Future[Verdict]] | None]


class CollectorService:
    def __init__(self, intake: Intake, tokens: Tokens) -> None:
        self._intake = intake
        self._tokens = tokens

    def handler(self) -> grpc.GenericRpcHandler:
        # Uploads arrive as bytes, so that one that does not parse gets a receipt too.
        method: grpc.RpcMethodHandler[Any, Any] = grpc.stream_stream_rpc_method_handler(
            self._upload_reports, response_serializer=Receipt.SerializeToString
        )
        return grpc.method_handlers_generic_handler(
            "hushgram.v1.Collector", {"UploadReports": method}
        )

    async def _upload_reports(self, _: object, call: _Call) -> None:
        unanswered: _Unanswered = asyncio.Queue(_MAX_UNANSWERED)
        reading = asyncio.create_task(self._read(call, unanswered))
        try:
            while item := await unanswered.get():
                status, detail = await item[1]
                await call.write(Receipt(id=item[0], status=status, detail=detail))
            if not await reading:
                await call.abort(grpc.StatusCode.UNAUTHENTICATED, "the token was revoked")
        finally:
            reading.cancel()

    async def _read(self, call: _Call, unanswered: _Unanswered) -> bool:
        """Return False if the stream was cut short because its token was revoked."""
        token = bearer_token(call.invocation_metadata())
        roles = self._tokens.roles(token)
        while isinstance(message := await call.read(), bytes):
            if not (roles := self._tokens.roles(token)):
                break
            await unanswered.put(self._submit(message, may_batch=Role.GATEWAY in roles))
        await unanswered.put(None)
        return bool(roles)

    def _submit(self, message: bytes, may_batch: bool) -> tuple[bytes, asyncio.Future[Verdict]]:
        try:
            upload = Upload.FromString(message)
        except DecodeError:
            return b"", self._intake.refuse(verdicts.NOT_AN_UPLOAD)
        # The echo is cut, so that a sender cannot park large ids here by not reading receipts.
        return upload.id[:64], self._intake.submit(upload, len(message), may_batch=may_batch)
