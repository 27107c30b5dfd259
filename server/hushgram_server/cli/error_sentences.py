"""How `evaluate` and `replay` put their errors into words."""

from typing import TYPE_CHECKING

from hushgram_common.kinds import Reading

if TYPE_CHECKING:
    from hushgram_server.lab.scoring import Errors

_SHARE = (100, "share", " percentage points")
_UNITS = {Reading.NUMBER: (1, "mean", ""), Reading.RATES: (1, "count", " events for a device")}


def error_sentences(
    errors: "Errors", when: str, reading: Reading = Reading.LABELS, theory: float | None = None
) -> list[str]:
    """`when` opens the first sentence. `theory` is the error expected of the noise alone."""
    scale, subject, unit = _UNITS.get(reading, _SHARE)

    def figure(error: float) -> str:
        rounded = float(f"{scale * error:.3g}")
        return f"{rounded:,.12g}"  # 1,230 and not 1.23e+03.

    estimate = f"{figure(errors.estimate)}{unit} (root mean square)"
    expected = "" if theory is None else f"; theory gives {figure(theory)} for the noise alone"
    return [
        f"{when}, an estimated {subject} is off by {estimate}.",
        f"A published one is off by {figure(errors.published)}{expected}.",
        f"The 95% intervals hold {errors.covered:.0%} of the truths.",
    ]
