"""The histogram of a span of epochs."""

from collections import Counter
from collections.abc import Iterator, Sequence

from hushgram_common.errors import InputError, NotFoundError
from hushgram_common.limits import MAX_RANGE_CELLS, MAX_RANGE_EPOCHS
from hushgram_common.releases import Release, Status
from hushgram_server.query import strings
from hushgram_server.query.history import known_in
from hushgram_server.query.present import Turnout, present
from hushgram_server.query.scheduler import Steps
from hushgram_server.store import losses, release_parts, releases
from hushgram_server.store.catalog import Served
from hushgram_server.store.database import Database
from hushgram_server.store.release_parts import Measured
from hushgram_server.track.span import Span


def read_span(
    database: Database, served: Served, epochs: range, group: str, named: Sequence[str] = ()
) -> Steps[Release]:
    metric = served.metric
    if not epochs:
        raise NotFoundError(f'metric "{metric.name}" has no release in that range yet')
    if code := metric.kind.code:
        return (yield from strings.read_span(database, served, code, epochs, named))
    with database.read() as session:
        check_range(served, releases.count(session, served.id, epochs))
        counted = losses.epochs_not_lost(session, served.id, epochs)
        (newest,) = known_in(session, served, epochs[-1:]).values()
    span, reports = Span(), Counter[int]()
    for epoch, own, _, mixture in measured_in(database, served, epochs):
        reports.update(own)
        if mixture:
            span.add(epoch, mixture)
        yield
    # If all its epochs are repeats or empty, the span falls back on the tracker's last estimate.
    published, estimate = span.estimate() or (None, newest.estimate)
    readout = served.versions.readout(span.bins or newest.bins, group)
    turnout = Turnout.of(served.versions, dict(sorted(reports.items())), counted, group)
    return present(metric, epochs, Status.SPAN, readout, published, estimate, turnout)


def check_range(served: Served, epochs: int) -> None:
    most = min(MAX_RANGE_EPOCHS, MAX_RANGE_CELLS // served.versions.most_bins)
    if epochs > most:
        raise InputError(
            f'metric "{served.metric.name}": {epochs:,} epochs are too many for one query; '
            f"ask for {most:,} at most"
        )


def measured_in(database: Database, served: Served, epochs: range) -> Iterator[Measured]:
    if code := served.metric.kind.code:
        yield from strings.measured_alike(database, served, code, epochs)
        return
    while epochs:
        with database.read() as session:  # A long transaction would let SQLite's log grow.
            page = releases.first_page(session, served, epochs)
            found = release_parts.measured(session, served, page)
        yield from found
        epochs = range(page.stop, epochs.stop)
