"""HOST:PORT, and whether it stays on this machine."""

import re
from typing import NamedTuple

from hushgram_common.errors import InputError

DEFAULT_SERVER = "127.0.0.1:7480"


class Address(NamedTuple):
    host: str
    port: int

    @classmethod
    def parse(cls, text: str) -> "Address":
        match = re.fullmatch(r"(?:\[([0-9a-fA-F:.]+)\]|([\w.-]+)):([0-9]{1,5})", text)
        if not match or int(match[3]) > 65_535:
            raise InputError(f"{text!r} is not an address; use HOST:PORT, like {DEFAULT_SERVER}")
        return cls(match[1] or match[2], int(match[3]))

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def is_loopback(host: str) -> bool:
    """Judge by spelling alone: a name that resolves to loopback today may not tomorrow."""
    from ipaddress import ip_address

    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"
