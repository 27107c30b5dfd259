"""Sends a reply over HTTP, counted against the memory of all readers until it has left."""

from contextlib import suppress
from functools import partial

from aiohttp import web

from hushgram_server.query.replies import Replies

# TLS takes a write of any size at once, and only makes the next one wait.
_PIECE_BYTES = 2**14


async def send(
    replies: Replies, request: web.Request, body: bytes, headers: dict[str, str]
) -> web.StreamResponse:
    response = web.StreamResponse(headers=headers)
    response.content_length = len(body)
    with suppress(ConnectionError):
        await send_part(replies, request, response, b"" if request.method == "HEAD" else body)
    return response


async def send_part(
    replies: Replies, request: web.Request, response: web.StreamResponse, part: bytes
) -> None:
    with replies.sending(part, partial(hang_up, request)):
        if request.transport:  # By default it would keep up to 512 KiB, which we could not count.
            request.transport.set_write_buffer_limits(high=1, low=0)
        writer = await response.prepare(request) or request.writer
        for start in range(0, len(part), _PIECE_BYTES):
            await response.write(part[start : start + _PIECE_BYTES])
            await writer.drain()


def hang_up(request: web.Request) -> None:
    if request.transport:
        request.transport.abort()
