"""The gate in front of every RPC, and the check of a token that each long call repeats."""

from collections.abc import Awaitable, Callable, Iterable
from typing import Any

import grpc

from hushgram_server.access.tokens import READERS, SENDERS, Role, Tokens, token_hash

_OPEN_SERVICE = "grpc.health.v1.Health"  # Load balancers have no token.
_ROLES_FOR_SERVICE = {
    "hushgram.v1.Collector": SENDERS,
    "hushgram.v1.Histograms": READERS,
    "grpc.reflection.v1alpha.ServerReflection": frozenset(Role),
}


def caller_hash(metadata: Iterable[tuple[str, str | bytes]] | None) -> str:
    """Return the hash of a call's bearer token."""
    value = str(dict(metadata or ()).get("authorization", ""))
    return token_hash(value[7:] if value[:7].lower() == "bearer " else "")


class Gate(grpc.aio.ServerInterceptor):
    """Refuses a call unless its service is listed for its token's role."""

    def __init__(self, tokens: Tokens) -> None:
        self._tokens = tokens

    async def intercept_service(
        self,
        continuation: Callable[[grpc.HandlerCallDetails], Awaitable[Any]],
        handler_call_details: grpc.HandlerCallDetails,
    ) -> Any:
        service = handler_call_details.method.removeprefix("/").partition("/")[0]
        handler = await continuation(handler_call_details)
        if handler is None or service == _OPEN_SERVICE:
            return handler
        hashed = caller_hash(handler_call_details.invocation_metadata)
        denial = self._tokens.denial(hashed, _ROLES_FOR_SERVICE.get(service, frozenset()))
        if denial is None:
            return handler
        codes = grpc.StatusCode
        code = codes.PERMISSION_DENIED if denial.is_known else codes.UNAUTHENTICATED

        async def refuse(_: object, call: grpc.aio.ServicerContext[Any, Any]) -> None:
            await call.abort(code, denial.reason)

        return grpc.stream_stream_rpc_method_handler(refuse)
