"""An answer in one piece. Encode it inside the step that `Histograms` runs, and send it at once."""

import gzip
import json
from collections.abc import Callable

from aiohttp import web

from hushgram_common.clock import format_time
from hushgram_server.query.histograms import Histograms
from hushgram_server.web.sending import send

_GZIP_LEVEL = 6


def to_json(value: object) -> str:
    return json.dumps(value, separators=(",", ":"), default=format_time)


class Answer:
    def __init__(
        self, histograms: Histograms, request: web.Request, content_type: str = "application/json"
    ) -> None:
        self._histograms, self._request = histograms, request
        self._takes_gzip = "gzip" in request.headers.get("Accept-Encoding", "")
        self._headers = {"Content-Type": content_type, "Vary": "Accept-Encoding"}
        if self._takes_gzip:
            self._headers["Content-Encoding"] = "gzip"

    def json(self, value: object) -> bytes:
        return self.packed(to_json(value).encode())

    def packed(self, body: bytes) -> bytes:
        return gzip.compress(body, _GZIP_LEVEL, mtime=0) if self._takes_gzip else body

    async def send(self, body: bytes) -> web.StreamResponse:
        return await send(self._histograms.replies, self._request, body, self._headers)

    async def send_json(self, kind: str, make: Callable[[], object]) -> web.StreamResponse:
        """For an answer that was gathered from the digests of several queries."""
        return await self.send(await self._histograms.call(kind, lambda: self.json(make())))
