"""The one file that `--html` writes: the dashboard's charts, with truth beside estimate."""

import base64
import hashlib
import html
import json
from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from string import Template

import numpy as np

from hushgram_common.errors import InputError
from hushgram_common.kinds import KINDS
from hushgram_common.releases import Release
from hushgram_server.web.views import MAX_POINTS, Timeline

_WEB = Path(__file__).parent
_STYLES = ("vendor/uPlot.min.css", "style.css")
_SCRIPTS = (
    "vendor/uPlot.iife.min.js",
    "text.js",
    "plot.js",
    "histogram.js",
    "timeline.js",
    "epochs.js",
    "report.js",
)
_MAX_CELLS = 100_000  # Keeps the file near 3 MB, small enough to mail.


def write_report(
    path: str | PathLike[str],
    title: str,
    releases: Sequence[Release],
    kind: str,
    summary: str,
    *,
    dated: bool = True,
) -> None:
    """Write releases that all have the same bins. Unless `dated`, epochs are shown by number."""
    if not releases:
        raise InputError(f"{path}: there is no release to draw; give data with at least one epoch")
    timeline = Timeline(_bins_that_fit(releases), kind, len(releases))
    timeline.add(releases)
    data = {"reading": KINDS[kind].reading, "dated": dated, "bins": len(releases[0].bins)}
    data |= timeline.view()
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


def _bins_that_fit(releases: Sequence[Release]) -> list[str]:
    """The bins with the largest shares, in their own order."""
    room = _MAX_CELLS // min(len(releases), MAX_POINTS)
    totals = np.zeros(len(releases[0].bins))
    for release in releases:
        totals += release.truth or release.estimate
    largest = np.argsort(-totals, kind="stable")[:room]
    return [releases[0].bins[index] for index in sorted(largest)]


def _joined(names: Sequence[str]) -> str:
    return "\n".join((_WEB / "static" / name).read_text("utf-8") for name in names)


def _digest(source: str) -> str:
    """Name the one inline style or script that the browser may run."""
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"
