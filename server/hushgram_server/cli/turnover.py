"""The option of the commands that model devices that last."""

from collections.abc import Callable
from typing import Any

import click

from hushgram_common.errors import InputError


def turnover_option(default: float) -> Callable[[Any], Any]:
    return click.option(
        "--turnover",
        metavar="F",
        type=float,
        default=default,
        show_default=True,
        callback=_check,
        help="The part of the fleet that fresh devices replace in each epoch.",
    )


def _check(context: click.Context, option: click.Parameter, turnover: float) -> float:
    if not 0 <= turnover <= 1:
        raise InputError("--turnover is a part of the fleet, from 0 to 1; for 1%, give 0.01")
    return turnover
