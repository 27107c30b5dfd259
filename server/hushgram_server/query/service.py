"""The `Histograms` RPC."""

from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, asynccontextmanager
from typing import Any

import grpc

from hushgram_common import wire
from hushgram_common.errors import InputError, NotFoundError, UnavailableError
from hushgram_common.releases import Release
from hushgram_common.v1 import histograms_pb2 as pb
from hushgram_common.v1.histograms_pb2_grpc import HistogramsServicer
from hushgram_server.access.gate import caller_hash
from hushgram_server.access.tokens import READERS, Tokens
from hushgram_server.query.histograms import Histograms, Selection

_Call = grpc.aio.ServicerContext[Any, Any]


class HistogramsService(HistogramsServicer):
    def __init__(self, histograms: Histograms, tokens: Tokens) -> None:
        self._histograms = histograms
        self._tokens = tokens
        self._last_page: tuple[list[Release], pb.Page] = [], pb.Page()

    async def ListMetrics(self, request: object, context: _Call) -> pb.ListMetricsResponse:
        async with _status_codes(context):
            infos = await self._histograms.metrics()
        return pb.ListMetricsResponse(metrics=map(wire.info_to_wire, infos))

    async def GetReleases(self, request: pb.GetReleasesRequest, context: _Call) -> None:
        selection = _selection(request.selection)
        await self._send(self._histograms.pages(request.metric, selection), context)

    async def WatchReleases(self, request: pb.WatchReleasesRequest, context: _Call) -> None:
        from_epoch = request.from_epoch if request.HasField("from_epoch") else None
        await self._send(self._histograms.watch(request.metric, from_epoch), context)

    async def GetSpan(self, request: pb.GetSpanRequest, context: _Call) -> pb.Release:
        async with _status_codes(context):
            span = await self._histograms.span(request.metric, _selection(request.selection))
        return wire.release_to_wire(span)

    async def GetQuantiles(
        self, request: pb.GetQuantilesRequest, context: _Call
    ) -> pb.GetQuantilesResponse:
        selection = _selection(request.selection)
        async with _status_codes(context):
            found = await self._histograms.quantiles(request.metric, selection, request.fractions)
        return pb.GetQuantilesResponse(
            quantiles=(
                pb.Quantile(fraction=q.fraction, estimate=q.estimate, low=q.low, high=q.high)
                for q in found
            )
        )

    async def _send(self, pages: AsyncGenerator[list[Release], None], call: _Call) -> None:
        token = caller_hash(call.invocation_metadata())
        async with _status_codes(call), aclosing(pages):
            async for page in pages:
                if self._tokens.denial(token, READERS):
                    await call.abort(grpc.StatusCode.UNAUTHENTICATED, "the token was revoked")
                if page is not self._last_page[0]:  # Watchers share a page, and so its message.
                    self._last_page = page, wire.page_to_wire(page)
                await call.write(self._last_page[1])


def _selection(message: pb.Selection) -> Selection:
    return Selection(**{field.name: value for field, value in message.ListFields()})


@asynccontextmanager
async def _status_codes(call: _Call) -> AsyncIterator[None]:
    try:
        yield
    except NotFoundError as error:
        await call.abort(grpc.StatusCode.NOT_FOUND, str(error))
    except InputError as error:
        await call.abort(grpc.StatusCode.INVALID_ARGUMENT, str(error))
    except UnavailableError as error:
        await call.abort(grpc.StatusCode.UNAVAILABLE, str(error))
