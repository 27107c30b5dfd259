"""Reads releases from the store. Epochs without reports have no row, and are made up here."""

import math
from collections.abc import Iterator

from hushgram_common.arrays import Floats
from hushgram_common.clock import to_datetime
from hushgram_common.metrics import Metric
from hushgram_common.releases import Release, Status
from hushgram_server.store import releases
from hushgram_server.store.catalog import Served
from hushgram_server.store.database import Session
from hushgram_server.store.releases import Loss
from hushgram_server.track.estimate import Estimate


def read_page(session: Session, served: Served, epochs: range) -> list[Release]:
    """Return a release for each of at most a page of readable epochs."""
    metric = served.metric
    stored = {release.epoch: release for release in releases.page(session, served, epochs)}
    losses, spending = [], {}
    if len(stored) < len(epochs):
        losses = releases.losses(session, served.id)
        if metric.turns > 1:
            window = range(epochs.start - metric.window, epochs.stop)
            spending = releases.spending(session, served.id, window)
    page = []
    for epoch, estimate in _estimates(session, served, epochs):
        if release := stored.get(epoch):
            status = Status.FRESH if release.measurement else Status.REPEATED
            spent = release.spent, release.window_spent
        else:
            status, spent = _without_reports(metric, epoch, losses, spending)
        reports, published = (release.reports, release.published) if release else (0, None)
        one = range(epoch, epoch + 1)
        page.append(present(metric, one, status, reports, published, estimate, spent))
    return page


def present(
    metric: Metric,
    epochs: range,
    status: Status,
    reports: int,
    published: Floats | None,
    estimate: Estimate,
    spent: tuple[float, float] = (0.0, 0.0),
) -> Release:
    """Turn shares of slots into what readers see."""
    kind = metric.kind
    return Release(
        metric=metric.name,
        epoch=epochs.start,
        start=to_datetime(metric.epochs.start(epochs.start)),
        end=to_datetime(metric.epochs.start(epochs.stop)),
        status=status,
        reports=reports,
        # A release keeps the labels that it had, whatever was appended since.
        bins=kind.shown_bins(kind.bins),
        published=() if published is None else kind.in_units(published),
        estimate=kind.in_units(estimate.shares),
        low=kind.in_units(estimate.low),
        high=kind.in_units(estimate.high),
        epsilon_spent=spent[0],
        window_spent=spent[1],
    )


def estimate_at(session: Session, served: Served, epoch: int) -> Estimate:
    return next(_estimates(session, served, range(epoch, epoch + 1)))[1]


def _estimates(session: Session, served: Served, epochs: range) -> Iterator[tuple[int, Estimate]]:
    stored = releases.estimates(session, served.id, epochs)
    newest = min(stored, default=epochs.stop)
    for epoch in epochs:
        if epoch in stored:
            newest = epoch
            yield epoch, stored[epoch]
        elif newest < epoch:
            yield epoch, stored[newest].after(epoch - newest)
        else:
            yield epoch, Estimate.unknown(served.first_size)


def _without_reports(
    metric: Metric, epoch: int, losses: list[Loss], spending: dict[int, float]
) -> tuple[Status, tuple[float, float]]:
    """Return the status, and what was spent in the epoch and in its lane's window."""
    lane = range(epoch, epoch - metric.window, -metric.stride)
    for loss in reversed(losses):
        if epoch in loss.epochs:
            return Status.LOST, (loss.spent, loss.spent)
        lost = loss.newest_in_lane(epoch, metric.stride)
        if lost is not None and lost in lane:
            return Status.EMPTY, (0.0, loss.spent)
    spent = math.fsum(spending.get(earlier, 0.0) for earlier in lane) if spending else 0.0
    return Status.EMPTY, (0.0, round(spent, 12))
