"""The one place that assembles what readers get."""

from hushgram_common.arrays import Floats
from hushgram_common.bins import Bins
from hushgram_common.clock import to_datetime
from hushgram_common.metrics import Metric
from hushgram_common.releases import MetricInfo, Release, Status, VersionInfo, VersionShare
from hushgram_server.store.catalog import Served, Version, Versions
from hushgram_server.store.releases import Turnout
from hushgram_server.track.estimate import Estimate


def present(
    metric: Metric,
    epochs: range,
    status: Status,
    bins: Bins,
    published: Floats | None,
    estimate: Estimate,
    versions: tuple[VersionShare, ...],
    spent: float = 0.0,
    window_spent: float = 0.0,
) -> Release:
    """Turn the shares of `bins` into the numbers that the metric's kind shows."""
    kind = metric.kind
    return Release(
        metric=metric.name,
        epoch=epochs.start,
        start=to_datetime(metric.epochs.start(epochs.start)),
        end=to_datetime(metric.epochs.start(epochs.stop)),
        status=status,
        reports=sum(version.reports for version in versions),
        bins=kind.shown_bins(bins),
        published=() if published is None else kind.in_units(published),
        estimate=kind.in_units(estimate.shares),
        low=kind.in_units(estimate.low),
        high=kind.in_units(estimate.high),
        epsilon_spent=spent,
        window_spent=window_spent,
        versions=versions,
    )


def version_shares(versions: Versions, turnout: Turnout) -> tuple[VersionShare, ...]:
    shares = versions.fleet_shares(turnout)
    return tuple(VersionShare(number, turnout[number], shares[number]) for number in turnout)


def describe(served: Served, now: float, held_until: float) -> MetricInfo:
    metric, versions = served.metric, served.versions
    closing = max(served.readable + 1, metric.epochs.at(now - metric.grace))
    expected = max(metric.epochs.end(closing) + metric.grace, held_until)
    return MetricInfo(
        name=metric.name,
        description=metric.description,
        kind=metric.kind.name,
        bins=metric.kind.shown_bins(versions.bins),
        oracle=metric.oracle.name,
        epsilon=metric.epsilon,
        publish_epsilon=metric.publish_epsilon,
        window=metric.window,
        stride=metric.stride,
        decoys=metric.decoys,
        epoch_seconds=metric.epochs.seconds,
        retired=served.retired,
        first_epoch=served.first_epoch,
        last_epoch=served.readable,
        open_epochs=served.open_epochs(now),
        next_release=None if served.retired else to_datetime(expected),
        versions=tuple(_describe_version(versions, each) for each in versions.by_number.values()),
    )


def _describe_version(versions: Versions, version: Version) -> VersionInfo:
    metric = version.metric
    return VersionInfo(
        number=version.number,
        fingerprint=version.fingerprint.hex(),
        current=version is versions.current,
        retired=version.retired,
        oracle=metric.oracle.name,
        epsilon=metric.epsilon,
        window=metric.window,
        stride=metric.stride,
        decoys=metric.decoys,
        lacks=versions.lacking[version.number],
    )
