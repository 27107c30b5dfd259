"""The options of the commands that read a user's file. They settle what it leaves ambiguous."""

from collections.abc import Callable
from typing import TypeVar

import click

Command = TypeVar("Command", bound=Callable[..., object])


def spelling_options(command: Command) -> Command:
    """Add `time_format`, `timezone` and `decimal`, which are the fields of `Spelling`."""
    command = click.option(
        "--decimal",
        type=click.Choice(["point", "comma"]),
        help="The decimal mark, if numbers such as 1.234 leave it open.",
    )(command)
    command = click.option(
        "--timezone",
        metavar="ZONE",
        default="UTC",
        help="The zone of times that name none, such as Europe/Paris. The default is UTC.",
    )(command)
    return click.option(
        "--time-format",
        metavar="FORMAT",
        help="How times are spelled, if the file leaves it open: day-first, month-first, "
        'year-first, seconds, milliseconds, spreadsheet, or a pattern like "%d.%m.%Y %H:%M".',
    )(command)
