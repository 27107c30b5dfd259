"""What `replay` and `evaluate` share: options for an ambiguous file, and checks on outputs."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import click

from hushgram_common.errors import InputError

Command = TypeVar("Command", bound=Callable[..., object])


def spelling_options(command: Command) -> Command:
    """Add an option for each field of `Spelling`."""
    command = click.option(
        "--encoding",
        metavar="NAME",
        default="utf-8",
        help="The encoding of the text, such as windows-1252 or utf-16. The default is UTF-8.",
    )(command)
    command = click.option(
        "--decimal",
        type=click.Choice(["point", "comma"]),
        help="The decimal mark, if numbers such as 1.234 leave it open.",
    )(command)
    command = click.option(
        "--timezone",
        metavar="ZONE",
        default="UTC",
        help="The zone of times that name none, such as Europe/Paris or UTC+05:30. "
        "The default is UTC.",
    )(command)
    return click.option(
        "--time-format",
        metavar="FORMAT",
        help="How times are spelled, if the file leaves it open: day-first, month-first, "
        "year-first, year-month, year-week, year-day, date-hour, unix, seconds, milliseconds, "
        'spreadsheet, or a pattern like "%d.%m.%Y %H:%M".',
    )(command)


def check_range(option: str, value: float, least: float, most: float) -> None:
    if not least <= value <= most:
        raise InputError(f"{option} must be from {least:,} to {most:,}, not {value}")


def check_outputs(source: Path, *outputs: Path | None) -> None:
    """Fail now, and not after the long work. No file is touched."""
    taken = [source]
    for path in filter(None, outputs):
        if any(_same_file(path, other) for other in taken):
            raise InputError(f"{path}: this command already reads or writes it; use another name")
        if path.is_dir():
            raise InputError(f"{path}: this is a folder; name a file in it")
        if not path.parent.is_dir():
            raise InputError(f"{path}: there is no folder {path.parent}; make it first")
        if not os.access(path if path.exists() else path.parent, os.W_OK):
            raise InputError(f"{path}: you may not write there; choose another place")
        taken.append(path)


def _same_file(one: Path, other: Path) -> bool:
    if one.exists() and other.exists():
        return one.samefile(other)
    return one.resolve() == other.resolve()
