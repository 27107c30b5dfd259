"""Who may do what: roles, the file of hashed tokens, and the gate in front of every RPC."""

import hashlib
import logging
import re
from collections.abc import Awaitable, Callable, Iterable
from enum import StrEnum
from pathlib import Path
from typing import Any

import grpc

from hushgram_common.errors import InputError
from hushgram_server import monitoring

_log = logging.getLogger(__name__)


class Role(StrEnum):
    DEVICE = "device"
    GATEWAY = "gateway"
    READER = "reader"


_EVERY_ROLE = frozenset(Role)
_OPEN_SERVICE = "grpc.health.v1.Health"  # Load balancers have no token.
_ROLES_FOR_SERVICE = {
    "hushgram.v1.Collector": frozenset({Role.DEVICE, Role.GATEWAY}),
    "hushgram.v1.Histograms": frozenset({Role.READER}),
    "grpc.reflection.v1alpha.ServerReflection": _EVERY_ROLE,
}


def hash_token(token: str) -> str:
    """A token is 256 random bits, so a fast hash with no salt is enough."""
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()


def bearer_token(metadata: Iterable[tuple[str, str | bytes]] | None) -> str:
    """Return the hash of a call's token."""
    value = str(dict(metadata or ()).get("authorization", ""))
    return hash_token(value[7:] if value[:7].lower() == "bearer " else "")


class Tokens:
    """The roles of hashed tokens. Without a file, which only loopback allows, all is permitted."""

    def __init__(self, path: Path | None) -> None:
        self._path = path
        self._last_read, self._problem = _read_tokens(path) if path else ({}, "")
        if self._problem:
            raise InputError(self._problem)
        self._roles = self._last_read

    @property
    def required(self) -> bool:
        return self._path is not None

    def roles(self, hashed: str) -> frozenset[Role]:
        return self._roles.get(hashed, frozenset()) if self._path else _EVERY_ROLE

    def reload(self) -> None:
        """Follow the file. A token goes once two reads lack it, as one may catch a save midway."""
        read, problem = _read_tokens(self._path) if self._path else ({}, "")
        if problem and problem != self._problem:
            _log.error("the file of tokens has a problem", extra={"fields": {"error": problem}})
        self._roles, self._last_read, self._problem = self._last_read | read, read, problem


def _read_tokens(path: Path) -> tuple[dict[str, frozenset[Role]], str]:
    """Return the tokens that can be read, and what is wrong with the file, if anything."""
    try:
        lines = path.read_text(encoding="utf-8-sig", errors="replace").splitlines()
    except OSError as error:
        return {}, f"{path}: {error.strerror}; `hushgram init` writes tokens"
    roles, problems = {}, []
    for number, line in enumerate(lines, start=1):
        entry = line.partition("#")[0].strip()
        if match := re.fullmatch(rf"({'|'.join(Role)})\s+sha256:([0-9a-f]{{64}})", entry):
            roles[match[2]] = frozenset({Role(match[1])})
        elif entry:  # Not quoted: it may be a token that was pasted in plain.
            problems.append(f"{path}: line {number} is not `ROLE sha256:HASH`; remove it")
    if not roles:
        problems.append(f"{path} lists no token; add one with `hushgram token`")
    return roles, problems[0] if problems else ""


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
        roles = self._tokens.roles(bearer_token(handler_call_details.invocation_metadata))
        allowed = _ROLES_FOR_SERVICE.get(service, frozenset())
        if roles & allowed:
            return handler
        monitoring.DENIED.inc()
        code = grpc.StatusCode.PERMISSION_DENIED if roles else grpc.StatusCode.UNAUTHENTICATED
        problem = "this token has another role" if roles else "the token is missing or wrong"

        async def refuse(_: object, call: grpc.aio.ServicerContext[Any, Any]) -> None:
            wanted = " or ".join(sorted(allowed))
            await call.abort(code, f"{problem}; give a {wanted} token (--token-file)")

        return grpc.stream_stream_rpc_method_handler(refuse)
