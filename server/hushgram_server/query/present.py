"""The one place that assembles what readers get."""

from collections.abc import Mapping
from typing import NamedTuple

from hushgram_common.arrays import Floats
from hushgram_common.clock import to_datetime
from hushgram_common.errors import InputError
from hushgram_common.metrics import Metric
from hushgram_common.releases import MetricInfo, Release, Status, VersionInfo, VersionShare
from hushgram_server.store.catalog import Served, Version, Versions
from hushgram_server.track.devices import Devices, count_devices
from hushgram_server.track.estimate import Estimate
from hushgram_server.track.readout import Readout


class Turnout(NamedTuple):
    """Who reported in a release or a span."""

    versions: tuple[VersionShare, ...]
    devices: Devices
    unaware: float = 0.0  # The share on versions that do not name the group that is read.

    @classmethod
    def of(
        cls, versions: Versions, reports: Mapping[int, int], epochs: int = 1, group: str = ""
    ) -> "Turnout":
        shares = versions.fleet_shares(reports)
        strides = {number: versions.by_number[number].metric.stride for number in (1, *reports)}
        return cls(
            tuple(VersionShare(number, reports[number], shares[number]) for number in reports),
            count_devices([(reports[n], strides[n]) for n in reports], epochs, strides[1]),
            sum(
                shares[n]
                for n in reports
                if group and group not in versions.by_number[n].metric.groups
            ),
        )

    @classmethod
    def of_one_version(cls, reports: int, stride: int) -> "Turnout":
        versions = (VersionShare(1, reports, 1.0),) if reports else ()
        return cls(versions, count_devices([(reports, stride)], 1, stride))


def present(
    metric: Metric,
    epochs: range,
    status: Status,
    readout: Readout,
    published: Floats | None,
    estimate: Estimate,
    turnout: Turnout,
    spent: float = 0.0,
    window_spent: float = 0.0,
) -> Release:
    """Turn the shares of the bins that the server counts into the figures of a `readout`."""
    signed = None if published is None else readout.published(published)
    figures, devices = readout.figures(estimate), turnout.devices
    if readout.group:
        devices = devices.part(*readout.size(estimate), turnout.unaware)
    return Release(
        metric=metric.name,
        epoch=epochs.start,
        start=to_datetime(metric.epochs.start(epochs.start)),
        end=to_datetime(metric.epochs.start(epochs.stop)),
        status=status,
        reports=sum(version.reports for version in turnout.versions),
        bins=readout.bins,
        published=() if signed is None else tuple(signed.tolist()),
        estimate=tuple(figures.estimate.tolist()),
        low=tuple(figures.low.tolist()),
        high=tuple(figures.high.tolist()),
        epsilon_spent=spent,
        window_spent=window_spent,
        versions=turnout.versions,
        group=readout.group,
        devices=devices.estimate,
        devices_low=devices.low,
        devices_high=devices.high,
    )


def check_group(served: Served, group: str) -> None:
    name, groups = served.metric.name, served.versions.groups
    if group and not groups:
        raise InputError(f'metric "{name}" has no `by`, and so no groups; ask without one')
    if group and group not in groups:
        known = ", ".join(groups[:20]) + (", ..." if len(groups) > 20 else "")
        raise InputError(f'metric "{name}" has no group {group!r:.220}; its groups are {known}')


def describe(served: Served, now: float, held_until: float) -> MetricInfo:
    metric, versions = served.metric, served.versions
    closing = max(served.readable + 1, metric.epochs.at(now - metric.grace))
    expected = max(metric.epochs.end(closing) + metric.grace, held_until)
    return MetricInfo(
        name=metric.name,
        description=metric.description,
        kind=metric.kind.name,
        bins=versions.shown_bins,
        unit=metric.unit,
        events=metric.events,
        by=metric.by.name if metric.by else "",
        groups=versions.groups,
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
    metric, (lacks, lacking) = version.metric, versions.lacking[version.number]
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
        lacks=lacks,
        lacking=lacking,
    )
