"""Reads the private histograms."""

import os
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import date
from typing import Self, TypedDict, Unpack

from hushgram_client.install import needs_whole_distribution
from hushgram_client.schedule import backoff
from hushgram_common import periods
from hushgram_common.addresses import DEFAULT_SERVER
from hushgram_common.clock import Epochs, to_unix_time
from hushgram_common.comparisons import Comparison
from hushgram_common.errors import InputError, UnavailableError
from hushgram_common.metrics_file import find_metric
from hushgram_common.releases import MetricInfo, Quantile, Release, Releases

with needs_whole_distribution("Reader"):
    import grpc

    from hushgram_client.connection import Connection
    from hushgram_common import wire
    from hushgram_common.v1 import histograms_pb2 as pb
    from hushgram_common.v1.histograms_pb2_grpc import HistogramsStub


class Range(TypedDict, total=False):
    """Which epochs to read. With no key, all that the server keeps."""

    last: int | None  # Only this many, the newest.
    first_epoch: int | None
    last_epoch: int | None  # Included.
    start: date | str | None  # From the epoch that holds this time. UTC unless it has a zone.
    end: date | str | None  # Up to the last epoch that starts before this time.


class Reader:
    """A reader's connection. Failures raise a `HushgramError` that names the cause.

    with Reader("127.0.0.1:7480") as reader:
        frame = pandas.DataFrame(reader.releases("browser", last=24).rows())

    For a metric with `by`, every way of reading takes a `group`. Without one, it reads the total.
    For a `text` metric, `strings` asks for the shares of those, in place of the ones it has found.
    """

    def __init__(
        self,
        server: str = DEFAULT_SERVER,
        *,
        ca: str | os.PathLike[str] | None = None,
        token: str | None = None,
        timeout: float = 300.0,
    ) -> None:
        self._connection = Connection(server, ca, token, pings=True)
        self._stub = HistogramsStub(self._connection.channel)  # type: ignore[no-untyped-call]
        self._options = {"metadata": self._connection.metadata, "timeout": timeout}
        self._closed = False

    def metrics(self) -> list[MetricInfo]:
        return self._list("")

    def metric(self, name: str) -> MetricInfo:
        return find_metric({info.name: info for info in self._list(name)}, name)

    def releases(
        self,
        metric: str,
        *,
        group: str | None = None,
        strings: Sequence[str] = (),
        hindsight: bool = False,
        **epochs: Unpack[Range],
    ) -> Releases:
        """Return one release for each epoch of a `Range`, oldest first.

        With `hindsight`, each estimate is revised by the releases after it.
        """
        return Releases(
            self.stream(metric, group=group, strings=strings, hindsight=hindsight, **epochs)
        )

    def stream(
        self,
        metric: str,
        *,
        group: str | None = None,
        strings: Sequence[str] = (),
        hindsight: bool = False,
        **epochs: Unpack[Range],
    ) -> Iterator[Release]:
        """Yield the same releases as they arrive, without holding them all."""
        request = pb.GetReleasesRequest(
            metric=metric,
            selection=self._select(metric, **epochs),
            group=_group(group),
            strings=_strings(strings),
            hindsight=bool(hindsight),
        )
        with self._explained():
            for page in self._stub.GetReleases(request, **self._options):
                yield from wire.page_from_wire(metric, page)

    def span(
        self,
        metric: str,
        *,
        group: str | None = None,
        strings: Sequence[str] = (),
        **epochs: Unpack[Range],
    ) -> Release:
        """Return one histogram of a `Range`. `last=24` slides along with the newest epoch."""
        request = pb.GetSpanRequest(
            metric=metric,
            selection=self._select(metric, **epochs),
            group=_group(group),
            strings=_strings(strings),
        )
        with self._explained():
            return wire.release_from_wire(metric, self._stub.GetSpan(request, **self._options))

    def quantiles(
        self,
        metric: str,
        fractions: Sequence[float] = (0.25, 0.5, 0.75),
        *,
        group: str | None = None,
        **epochs: Unpack[Range],
    ) -> list[Quantile]:
        """Return quantiles of a `buckets` metric over a `Range`."""
        request = pb.GetQuantilesRequest(
            metric=metric, selection=self._select(metric, **epochs), group=_group(group)
        )
        _add_fractions(request, fractions)
        with self._explained():
            response = self._stub.GetQuantiles(request, **self._options)
        return [Quantile(q.fraction, q.estimate, q.low, q.high) for q in response.quantiles]

    def spans(
        self,
        metric: str,
        per: str,
        *,
        group: str | None = None,
        strings: Sequence[str] = (),
        **epochs: Unpack[Range],
    ) -> Releases:
        """Return one histogram for each "day", "week" or "month" of a `Range`, in UTC."""
        info, selection = self.metric(metric), self._select(metric, **epochs)
        given = {field.name: value for field, value in selection.ListFields()}
        first = max(info.first_epoch, given.get("first_epoch", info.first_epoch))
        last = min(info.last_epoch, given.get("last_epoch", info.last_epoch))
        chosen = range(first, last + 1)[-given.get("last", 0) :]
        return Releases(
            self.span(
                metric, group=group, strings=strings, first_epoch=period[0], last_epoch=period[-1]
            )
            for period in periods.cut(Epochs(info.epoch_seconds), chosen, per)
        )

    def compare(
        self,
        metric: str,
        before: Range,
        after: Range,
        *,
        group: str | None = None,
        quantiles: Sequence[float] = (),
    ) -> Comparison:
        """Return the change in each bin between two `Range`s, or in some `quantiles`."""
        for period in (before, after):
            if not (isinstance(period, dict) and period.keys() <= Range.__annotations__.keys()):
                raise InputError(
                    f"a period is a dict with keys of {', '.join(Range.__annotations__)}"
                )
        request = pb.ComparePeriodsRequest(
            metric=metric,
            before=self._select(metric, **before),
            after=self._select(metric, **after),
            group=_group(group),
        )
        _add_fractions(request, quantiles)
        with self._explained():
            response = self._stub.ComparePeriods(request, **self._options)
        return wire.comparison_from_wire(metric, response)

    def watch(
        self,
        metric: str,
        from_epoch: int | None = None,
        *,
        group: str | None = None,
        strings: Sequence[str] = (),
    ) -> Iterator[Release]:
        """Yield each release from an epoch on (by default the next), once and in order.

        It waits out outages and restarts, and ends when the reader is closed.
        """
        # Asking now fixes where to resume, and makes a wrong name or address fail at once.
        following = self.metric(metric).last_epoch + 1
        self._select(metric, first_epoch=from_epoch)
        first = following if from_epoch is None else from_epoch
        return self._follow(metric, first, _group(group), _strings(strings))

    def close(self) -> None:
        self._closed = True
        self._connection.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _list(self, only: str) -> list[MetricInfo]:
        with self._explained():
            response = self._stub.ListMetrics(pb.ListMetricsRequest(metric=only), **self._options)
        return [wire.info_from_wire(message) for message in response.metrics]

    def _follow(self, metric: str, epoch: int, group: str, strings: list[str]) -> Iterator[Release]:
        failures = 0
        while not self._closed:
            request = pb.WatchReleasesRequest(
                metric=metric, from_epoch=epoch, group=group, strings=strings
            )
            try:
                with self._explained():
                    pages = self._stub.WatchReleases(request, metadata=self._connection.metadata)
                    for page in pages:
                        for release in wire.page_from_wire(metric, page):
                            epoch, failures = release.epoch + 1, 0
                            yield release
            except UnavailableError:
                failures += 1
            if not self._closed:
                time.sleep(backoff(failures, 0.05, 2.0))

    def _select(
        self,
        metric: str,
        last: int | None = None,
        first_epoch: int | None = None,
        last_epoch: int | None = None,
        start: date | str | None = None,
        end: date | str | None = None,
    ) -> pb.Selection:
        if start is not None or end is not None:
            if start is not None and end is not None and to_unix_time(start) > to_unix_time(end):
                raise InputError(f"the range starts at {start}, after its end at {end}; swap them")
            epochs = Epochs(self.metric(metric).epoch_seconds)
            if start is not None:
                found = epochs.at(to_unix_time(start))
                first_epoch = found if first_epoch is None else max(first_epoch, found)
            if end is not None:
                found = epochs.at(to_unix_time(end) - 0.001)
                last_epoch = found if last_epoch is None else min(last_epoch, found)
        try:
            selection = pb.Selection(first_epoch=first_epoch, last_epoch=last_epoch, last=last)
        except (TypeError, ValueError):
            raise InputError("epochs and `last` must be whole numbers below 2**63") from None
        if last is not None and last < 1:
            raise InputError(f"the number of epochs must be at least 1, not {last}")
        return selection

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except grpc.RpcError as error:
            raise self._connection.explain(error) from None
        except ValueError:
            if self._closed:
                raise UnavailableError("this reader is closed; open a new one") from None
            raise


def _add_fractions(
    request: pb.GetQuantilesRequest | pb.ComparePeriodsRequest, fractions: Sequence[float]
) -> None:
    try:
        request.fractions.extend(fractions)
    except TypeError:
        raise InputError("fractions must be a list of numbers, like [0.5, 0.9]") from None


def _group(group: object) -> str:
    """The groups of a flag are named "false" and "true"."""
    return "" if group is None else str(group).lower() if isinstance(group, bool) else str(group)


def _strings(strings: Iterable[str]) -> list[str]:
    listed = list(strings) if isinstance(strings, Iterable) else [strings]
    if isinstance(strings, str) or not all(isinstance(each, str) for each in listed):
        raise InputError('strings must be a list of text, like ["KeyError"]')
    return [each.encode(errors="replace").decode() for each in listed]
