"""A channel to the aggregator, its token, and what its errors mean."""

import os
import re
from typing import Self

import grpc

from hushgram_common.addresses import Address, is_loopback
from hushgram_common.channels import open_channel
from hushgram_common.errors import (
    AccessError,
    HushgramError,
    InputError,
    NotFoundError,
    UnavailableError,
)

_FINAL_ERRORS: dict[grpc.StatusCode, type[HushgramError]] = {
    grpc.StatusCode.INVALID_ARGUMENT: InputError,
    grpc.StatusCode.NOT_FOUND: NotFoundError,
    grpc.StatusCode.UNAUTHENTICATED: AccessError,
    grpc.StatusCode.PERMISSION_DENIED: AccessError,
}


class Connection:
    def __init__(
        self,
        server: str,
        ca: str | os.PathLike[str] | None = None,
        token: str | None = None,
        *,
        pings: bool = False,
    ) -> None:
        self.address = Address.parse(server)
        self._uses_tls = ca is not None or not is_loopback(self.address.host)
        self.metadata = () if token is None else (("authorization", _bearer(token)),)
        self.channel = open_channel(self.address, None if ca is None else _read_ca(ca), pings=pings)

    def explain(self, error: grpc.RpcError) -> HushgramError:
        """All but the final errors are `UnavailableError`: CANCELLED means overload too."""
        code, details = error.code(), error.details() or ""
        if code in _FINAL_ERRORS:
            return _FINAL_ERRORS[code](details)
        return UnavailableError(f"server {self.address}: {self._diagnose(code, details)}")

    def _diagnose(self, code: grpc.StatusCode, details: str) -> str:
        # gRPC says UNAVAILABLE for each of these, and only its text tells them apart.
        text = details.lower()
        if code is grpc.StatusCode.DEADLINE_EXCEEDED:
            return "no answer in time; check the address and the network"
        if "connection refused" in text:
            return "nothing listens there; start `hushgram serve`, or correct the address"
        if "hostname verification" in text or "peer name" in text:
            return f"its certificate does not name {self.address.host}; use a name that it lists"
        if "certificate_verify_failed" in text:
            return "its certificate is expired or not trusted; give the CA that signed it (--ca)"
        if "wrong_version_number" in text:
            return "it does not speak TLS; leave out the CA, or give the server a certificate"
        if "failed to connect" in text and not self._uses_tls:
            return "it hung up on a plaintext call; if it uses TLS, give its CA (--ca)"
        return " ".join(details.split()) or code.name

    def close(self) -> None:
        self.channel.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def _bearer(token: str) -> str:
    # gRPC would quote a bad header in its error, and so put the token in a log.
    if not re.fullmatch(r"[!-~]{1,256}", token.strip()):
        raise InputError("the token is not one word of ASCII; copy it again from its file")
    return f"Bearer {token.strip()}"


def _read_ca(path: str | os.PathLike[str]) -> bytes:
    try:
        with open(path, "rb") as file:
            pem = file.read()
    except OSError as error:
        raise InputError(f"{os.fspath(path)}: {error.strerror}; check the CA's path") from None
    # Given nothing, gRPC would trust the public authorities instead.
    if b"-----BEGIN CERTIFICATE-----" not in pem:
        raise InputError(f"{os.fspath(path)} holds no certificate; give the CA's PEM file")
    return pem
