"""How `evaluate` and `replay` put their errors into words."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from hushgram_server.lab.scoring import Errors


def error_sentences(
    errors: "Errors", when: str, is_mean: bool = False, theory: float | None = None
) -> list[str]:
    """`when` opens the first sentence. `theory` is the error expected of the noise alone."""
    scale, subject, unit = (1, "mean", "") if is_mean else (100, "share", " percentage points")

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
