"""The one file that `--html` writes: the dashboard's charts, with truth beside estimate."""

import base64
import hashlib
import html
import json
from collections.abc import Sequence
from dataclasses import asdict, replace
from os import PathLike
from pathlib import Path
from string import Template

import numpy as np

from hushgram_common.errors import InputError
from hushgram_common.kinds import KINDS
from hushgram_common.releases import Quantile, Release
from hushgram_server.query.quantiles import quantiles
from hushgram_server.web.views import FRACTIONS, MAX_POINTS, Timeline, View, quantiles_or_none

_WEB = Path(__file__).parent
_STYLES = ("vendor/uPlot.min.css", "style.css")
_SCRIPTS = (
    "vendor/uPlot.iife.min.js",
    "text.js",
    "time.js",
    "dom.js",
    "plot.js",
    "lines.js",
    "picking.js",
    "quantiles.js",
    "histogram.js",
    "timeline.js",
    "epochs.js",
    "report.js",
)
# These keep the file small enough to mail: near 4 MB, and 12 MB with thousands of epochs.
_MAX_CELLS_DRAWN = 100_000
_MAX_CELLS = 250_000
_LEAST_BINS = 2


def write_report(
    path: str | PathLike[str],
    title: str,
    releases: Sequence[Release],
    kind: str,
    summary: str,
    *,
    dated: bool = True,
    edges: Sequence[float] = (),
) -> None:
    """Write releases that all have the same bins. Unless `dated`, epochs are shown by number.

    With the `edges` of buckets, each epoch also gets its quantiles.
    """
    if not releases:
        raise InputError(f"{path}: there is no release to draw; give data with at least one epoch")
    bins = _bins_that_fit(releases)
    data: View = {"reading": KINDS[kind].reading, "dated": dated, "bins": len(releases[0].bins)}
    data["epochs"] = _every_epoch(releases, bins, kind, edges)
    data |= _drawn(releases, bins, kind)
    style, script = _joined(_STYLES), _joined(_SCRIPTS)
    page = Template((_WEB / "report.html").read_text("utf-8")).substitute(
        title=html.escape(title),
        summary=html.escape(summary),
        policy=f"default-src 'none'; style-src {_digest(style)}; script-src {_digest(script)}",
        style=style,
        script=script,
        # With no "<" in it, no label can close the element that holds the data.
        data=json.dumps(data, separators=(",", ":")).replace("<", "\\u003c"),
    )
    Path(path).write_text(page, "utf-8", errors="replace")


def _drawn(releases: Sequence[Release], bins: list[str], kind: str) -> View:
    timeline = Timeline(bins, kind, len(releases))
    timeline.add(releases)
    view = timeline.view()
    if view["step"] == 1:  # The page takes those of the epochs.
        del view["series"]
    return view


def _every_epoch(
    releases: Sequence[Release], bins: list[str], kind: str, edges: Sequence[float]
) -> View:
    timeline = Timeline(bins, kind, len(releases), points=len(releases))
    timeline.add(releases)
    return {
        "number": [release.epoch for release in releases],
        "start": [int(release.start.timestamp()) for release in releases],
        "end": [int(release.end.timestamp()) for release in releases],
        "status": [release.status for release in releases],
        "reports": [release.reports for release in releases],
        "series": timeline.series(),
        "quantiles": [_quantiles(release, edges) for release in releases] if edges else [],
    }


def _quantiles(release: Release, edges: Sequence[float]) -> list[View]:
    """The truth's are those of the true buckets, so they too assume an even spread in each."""

    def find(shares: Release) -> list[Quantile]:
        return quantiles(edges, shares, FRACTIONS)

    found = [asdict(quantile) for quantile in quantiles_or_none(find, release)]
    if found and release.truth:
        exact = replace(release, published=release.truth)
        for view, true in zip(found, quantiles_or_none(find, exact), strict=False):
            view["truth"] = true.estimate
    return found


def _bins_that_fit(releases: Sequence[Release]) -> list[str]:
    """The bins with the largest shares, in their own order."""
    room = min(_MAX_CELLS_DRAWN // min(len(releases), MAX_POINTS), _MAX_CELLS // len(releases))
    totals = np.zeros(len(releases[0].bins))
    for release in releases:
        totals += release.truth or release.estimate
    largest = np.argsort(-totals, kind="stable")[: max(_LEAST_BINS, room)]
    return [releases[0].bins[index] for index in sorted(largest)]


def _joined(names: Sequence[str]) -> str:
    return "\n".join((_WEB / "static" / name).read_text("utf-8") for name in names)


def _digest(source: str) -> str:
    """Name the one inline style or script that the browser may run."""
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"
