"""Where a device keeps its state. A folder that followed the working folder, the metrics file or
the server would refill the budget whenever one of them moved."""

import os
import sys
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

from hushgram_common.errors import InputError
from hushgram_common.metrics import Metric


class Folders(NamedTuple):
    """A path stays relative only where the machine cannot place it, and is then never used."""

    own: str
    shared: str | None = None  # Where the first release kept the state of every app.


def find_folders(metrics: Iterable[Metric], state_dir: str | os.PathLike[str] | None) -> Folders:
    if state_dir is not None:
        return Folders(pin(state_dir))
    apps = {metric.app for metric in metrics}
    if len(apps) != 1 or (app := apps.pop()) is None:
        raise InputError(
            'the device has no folder for its state; put app = "NAME" at the top of metrics.toml, '
            "or give state_dir (--state-dir)"
        )
    shared = os.path.join(_users_state(), "hushgram")
    return Folders(os.path.join(shared, "apps", app), shared)


def pin(path: str | os.PathLike[str]) -> str:
    """Make a path absolute, because the host may change its working folder."""
    if (path := os.fspath(path)).startswith("~"):
        return os.path.expanduser(path)
    with suppress(OSError):  # The working folder may have been deleted.
        path = os.path.abspath(path)
    return path


def _users_state() -> str:
    variables = ["XDG_STATE_HOME", *(["LOCALAPPDATA"] if sys.platform == "win32" else [])]
    for variable in variables:
        if os.path.isabs(path := os.environ.get(variable, "")):
            return path
    return pin("~/Library/Application Support" if sys.platform == "darwin" else "~/.local/state")
