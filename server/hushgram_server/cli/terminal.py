"""A release as bars and intervals, for a person at a terminal."""

import math
import re

from wcwidth import wcswidth

from hushgram_common.clock import format_time
from hushgram_common.kinds import KINDS, Reading
from hushgram_common.releases import Release, Status

_BAR_CELLS = 24
_LABEL_CELLS = 26  # A longer label gets a line of its own, so the rest still fits 80 columns.
_ROWS_BEFORE_FOLDING = 30

# Controls, line breaks, lone surrogates, and the marks that reverse the direction of a line.
_UNSAFE = re.compile(
    r"[\x00-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]"
)

_NOTES = {
    Status.REPEATED: "The publisher repeated an earlier release to save its budget.",
    Status.EMPTY: "No device reported, so this rests on earlier releases, if any.",
    Status.LOST: "The reports were lost in a restore, so this rests on earlier releases, if any.",
}


def format_release(release: Release, kind: str) -> str:
    """Return a heading and one line for each bin, with no final newline."""
    lines = [
        f"{safe_text(release.metric)}  {format_time(release.start)} to {format_time(release.end)}",
        f"{release.status}, {release.reports:,} report{'' if release.reports == 1 else 's'}",
    ]
    if release.status in _NOTES:
        lines[-1] += f". {_NOTES[release.status]}"
    reading = KINDS[kind].reading
    body = [_mean_line(release)] if reading is Reading.NUMBER else _share_lines(release, reading)
    if len(release.versions) > 1:
        shares = ", ".join(f"{each.share:.1%} on {each.number}" for each in release.versions)
        body.append(f"  devices by version: {shares}; see `query --versions`")
    return "\n".join([*lines, *body])


def safe_text(text: str) -> str:
    """Spell out each character that a terminal would obey, such as an escape or a line break."""
    return _UNSAFE.sub(lambda match: ascii(match[0])[1:-1], text)


def _mean_line(release: Release) -> str:
    (estimate,), (low,), (high,) = release.estimate, release.low, release.high
    digits = _decimals(high - low)
    line = f"  mean {estimate:.{digits}f}   95% interval {low:.{digits}f} to {high:.{digits}f}"
    return f"{line}   truth {release.truth[0]:.{digits}f}" if release.truth else line


def _share_lines(release: Release, reading: Reading) -> list[str]:
    shown = _shown_bins(release, reading)
    labels = [safe_text(release.bins[index]) for index in shown]
    width = max((cells for cells in map(wcswidth, labels) if cells <= _LABEL_CELLS), default=0)
    full_bar = max(release.high) or 1.0
    digits = max(1, _decimals(100 * max(release.high[i] - release.low[i] for i in shown)) - 1)

    def percent(share: float) -> str:
        return f"{share:{digits + 5}.{digits}%}"

    column = len(percent(1.0))
    heading = f"{'share':>{column}}  {'95% interval':>{2 * column + 4}}"
    if release.truth:
        heading += f"  {'truth':>{column}}"
    lines = [f"  {'':{width}}  {'':{_BAR_CELLS}}  {heading}"]
    for index, label in zip(shown, labels, strict=True):
        low, high = release.low[index], release.high[index]
        if wcswidth(label) > width:
            lines.append(f"  {label}")
            label = ""
        lines.append(
            f"  {label}{' ' * (width - wcswidth(label))}  {_bar(low / full_bar, high / full_bar)}"
            f" {'~' if low <= 0 else ' '}{percent(release.estimate[index])}"
            f"  {percent(low)} to {percent(high)}"
            + (f"  {percent(release.truth[index])}" if release.truth else "")
        )
    if folded := len(release.bins) - len(shown):
        lines.append(f"  and {folded:,} more that cannot be told from zero")
    if any(release.low[index] <= 0 for index in shown):
        lines.append("  ~ cannot be told from zero")
    return lines


def _shown_bins(release: Release, reading: Reading) -> list[int]:
    """Labels go largest first, without a long tail of noise. Other bins keep their order."""
    order = range(len(release.bins))
    if reading is not Reading.LABELS:
        return list(order)
    ranked = sorted(order, key=lambda index: -release.estimate[index])
    tail = ranked[_ROWS_BEFORE_FOLDING:]
    return ranked[:_ROWS_BEFORE_FOLDING] + [index for index in tail if release.low[index] > 0]


def _bar(low: float, high: float) -> str:
    """Solid as far as the share surely goes, and shaded across its interval."""
    solid = min(round(max(low, 0) * _BAR_CELLS), _BAR_CELLS - 1)
    return f"{'█' * solid}░".ljust(round(high * _BAR_CELLS), "░").ljust(_BAR_CELLS)


def _decimals(interval_width: float) -> int:
    """Enough to show two digits of an interval's width. More would be noise."""
    return max(0, 1 - math.floor(math.log10(interval_width))) if interval_width > 0 else 2
