"""The histogram of a span of epochs."""

import numpy as np

from hushgram_common.errors import InputError, NotFoundError
from hushgram_common.limits import MAX_RANGE_CELLS, MAX_RANGE_EPOCHS
from hushgram_common.releases import Release, Status
from hushgram_server.publish.measurement import Measurement
from hushgram_server.publish.mixture import Mixture
from hushgram_server.query.history import estimate_at, present
from hushgram_server.store import releases
from hushgram_server.store.catalog import Served
from hushgram_server.store.database import Database
from hushgram_server.track.span import Span


def read_span(database: Database, served: Served, epochs: range) -> Release:
    metric = served.metric
    if not epochs:
        raise NotFoundError(f'metric "{metric.name}" has no release in that range yet')
    with database.read() as session:
        check_range(served, releases.count(session, served.id, epochs))
        newest = estimate_at(session, served, epochs[-1])
    size = len(newest.shares)
    span, reports, unread = Span(), 0, epochs
    while unread:
        with database.read() as session:  # One for each page: a long one would pin the log.
            page = releases.page(session, served, unread)
        for release in page:
            reports += release.reports
            if release.measurement:
                span.add(release.epoch, Mixture.of(metric, _widened(release.measurement, size)))
        unread = range(page[-1].epoch + 1 if page else unread.stop, unread.stop)
    # If no epoch of the span paid for a measurement, the tracker's view is all there is.
    published, estimate = span.estimate() or (None, newest)
    return present(metric, epochs, Status.SPAN, reports, published, estimate)


def check_range(served: Served, epochs: int) -> None:
    most = min(MAX_RANGE_EPOCHS, MAX_RANGE_CELLS // len(served.metric.kind.slots))
    if epochs > most:
        raise InputError(
            f'metric "{served.metric.name}": {epochs:,} epochs are too many for one query; '
            f"ask for {most:,} at most"
        )


def _widened(measurement: Measurement, size: int) -> Measurement:
    """Before a label was appended, no device reported it."""
    missing = size - len(measurement.shares)
    if not missing:
        return measurement
    arrays = measurement.shares, measurement.added_variance
    return Measurement(measurement.reports, *(np.insert(a, -2, np.zeros(missing)) for a in arrays))
