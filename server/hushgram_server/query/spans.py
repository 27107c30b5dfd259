"""The histogram of a span of epochs."""

from collections.abc import Sequence

from hushgram_common.errors import InputError, NotFoundError
from hushgram_common.limits import MAX_RANGE_CELLS, MAX_RANGE_EPOCHS
from hushgram_common.releases import Release, Status
from hushgram_server.query import strings
from hushgram_server.query.history import known_in
from hushgram_server.query.present import Turnout, present
from hushgram_server.query.scheduler import Steps
from hushgram_server.query.sums import Sums
from hushgram_server.store import losses, releases
from hushgram_server.store.catalog import Served


def read_span(
    sums: Sums, served: Served, epochs: range, group: str, named: Sequence[str] = ()
) -> Steps[Release]:
    metric = served.metric
    if not epochs:
        raise NotFoundError(f'metric "{metric.name}" has no release in that range yet')
    if code := metric.kind.code:
        return (yield from strings.read_span(sums.database, served, code, epochs, named))
    with sums.database.read() as session:
        check_range(served, releases.count(session, served.id, epochs))
        counted = losses.epochs_not_lost(session, served.id, epochs)
        (newest,) = known_in(session, served, epochs[-1:]).values()
    reports, bins, measured = yield from sums.of_span(served, epochs)
    # If all its epochs are repeats or empty, the span falls back on the tracker's last estimate.
    published, estimate = measured or (None, newest.estimate)
    readout = served.versions.readout(bins or newest.bins, group)
    turnout = Turnout.of(served.versions, reports, counted, group)
    return present(metric, epochs, Status.SPAN, readout, published, estimate, turnout)


def check_range(served: Served, epochs: int) -> None:
    most = min(MAX_RANGE_EPOCHS, MAX_RANGE_CELLS // served.versions.most_bins)
    if epochs > most:
        raise InputError(
            f'metric "{served.metric.name}": {epochs:,} epochs are too many for one query; '
            f"ask for {most:,} at most"
        )
