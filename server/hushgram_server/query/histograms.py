"""Everything that a reader can ask, for the RPC and the dashboard alike."""

import asyncio
from collections.abc import AsyncGenerator, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, TypeVar, cast

from hushgram_common import limits
from hushgram_common.errors import InputError, UnavailableError
from hushgram_common.metrics_file import find_metric
from hushgram_common.releases import MetricInfo, Quantile, Release
from hushgram_server.observe import monitoring
from hushgram_server.process.context import Context
from hushgram_server.query.history import read_page
from hushgram_server.query.present import describe
from hushgram_server.query.quantiles import bucket_edges, quantiles
from hushgram_server.query.spans import check_range, read_span
from hushgram_server.store import releases
from hushgram_server.store.catalog import Served

T = TypeVar("T")

_NO_DATABASE = "the server cannot use its database; try again later"


@dataclass(frozen=True)
class Selection:
    """The readable epochs from `first_epoch` to `last_epoch`; of those, the newest `last`."""

    last: int | None = None
    first_epoch: int | None = None
    last_epoch: int | None = None

    def epochs(self, served: Served) -> range:
        if self.last is not None and self.last < 1:
            raise InputError(f"the number of epochs must be at least 1, not {self.last}")
        first, last = served.first_epoch, served.readable
        first = first if self.first_epoch is None else max(first, self.first_epoch)
        last = last if self.last_epoch is None else min(last, self.last_epoch)
        epochs = range(first, last + 1)
        return epochs if self.last is None else epochs[-self.last :]


class Histograms:
    """Between two pages a reader holds an epoch's number and nothing else, so one that stops
    reading slows no one."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._threads = ThreadPoolExecutor(3, thread_name_prefix="hushgram-query")
        self._running: dict[object, asyncio.Future[Any]] = {}
        self._watchers = 0

    async def metrics(self) -> list[MetricInfo]:
        await self._refresh()
        now = self._context.clock()
        up_since = self._context.health.uptime.since(now)
        return [
            describe(served, now, up_since) for served in self._context.progress.served.values()
        ]

    async def pages(self, name: str, selection: Selection) -> AsyncGenerator[list[Release], None]:
        served = await self._find(name)
        epochs = selection.epochs(served)
        check_range(served, len(epochs))
        for start in epochs[:: releases.page_size(served)]:
            if page := await self._page(served, range(start, epochs.stop)):
                yield page

    async def watch(self, name: str, from_epoch: int | None) -> AsyncGenerator[list[Release], None]:
        served = await self._find(name)
        if self._watchers >= limits.MAX_WATCHERS:
            raise UnavailableError(f"{limits.MAX_WATCHERS:,} watchers is the limit; try later")
        epoch = served.readable + 1 if from_epoch is None else from_epoch
        self._watchers += 1
        monitoring.WATCHERS.inc()
        try:
            while True:
                readable = await self._context.progress.readable_from(name, epoch)
                served = self._context.progress.served[name]
                epochs = readable[: releases.page_size(served)]
                if page := await self._page(served, epochs):
                    yield page
                epoch = epochs.stop
        finally:
            self._watchers -= 1
            monitoring.WATCHERS.dec()

    async def span(self, name: str, selection: Selection) -> Release:
        served = await self._find(name)
        epochs = selection.epochs(served)
        database = self._context.database
        return await self._run(("span", name, epochs), lambda: read_span(database, served, epochs))

    async def quantiles(
        self, name: str, selection: Selection, fractions: Sequence[float]
    ) -> list[Quantile]:
        edges = bucket_edges(find_metric(self._context.progress.served, name).metric)
        return quantiles(edges, await self.span(name, selection), fractions)

    def close(self) -> None:
        self._threads.shutdown(cancel_futures=True)

    async def _find(self, name: str) -> Served:
        await self._refresh()
        return find_metric(self._context.progress.served, name)

    async def _refresh(self) -> None:
        """So that what a reader saw on one replica is there on every other."""
        await self._context.progress.refresh()
        if not self._context.health.has_database:
            raise UnavailableError(_NO_DATABASE)

    async def _page(self, served: Served, epochs: range) -> list[Release]:
        wanted = epochs[: releases.page_size(served)]

        def read() -> list[Release]:
            with self._context.database.read() as session:
                current = self._context.catalog.one(session, served.id)
                kept = range(max(wanted.start, current.first_epoch), wanted.stop)
                return read_page(session, current, kept)

        return await self._run(("page", served.id, wanted), read)

    async def _run(self, key: object, work: Callable[[], T]) -> T:
        """Work in a thread. Those who ask the same at once, as watchers do, share the answer."""
        if key not in self._running:
            if len(self._running) >= limits.MAX_PENDING_QUERIES:
                raise UnavailableError("the server has too many queries; try again later")
            self._running[key] = asyncio.get_running_loop().run_in_executor(self._threads, work)
            self._running[key].add_done_callback(lambda _: self._running.pop(key))
        try:
            return cast(T, await asyncio.shield(self._running[key]))
        except UnavailableError as error:  # Its text is for the operator.
            self._context.health.failed("query", error)
            raise UnavailableError(_NO_DATABASE) from None
