"""What the commands share: options, examples in the help, and progress bars."""

import sys
from contextlib import AbstractContextManager
from typing import Protocol

import click


class Bar(Protocol):
    def update(self, n_steps: int) -> None: ...


def example(*lines: str) -> str:
    """Return an epilog that click will not rewrap."""
    return "\b\nExample:\n" + "\n".join(f"  {line}" for line in lines)


def progress(label: str, total: int) -> AbstractContextManager[Bar]:
    """A bar on standard error. Away from a terminal, it prints only its label."""
    return click.progressbar(length=total, label=label, file=sys.stderr)
