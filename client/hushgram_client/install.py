"""`hushgram-client` brings only what a device needs. The rest says what to install."""

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def needs_whole_distribution(name: str) -> Iterator[None]:
    """Wrap the imports of libraries that are then missing, or too old for the generated code."""
    try:
        yield
    except Exception as error:
        raise ImportError(
            f"{name} needs libraries that hushgram-client does not bring; install the whole "
            "hushgram distribution, with `pip install .` in its checkout"
        ) from error
