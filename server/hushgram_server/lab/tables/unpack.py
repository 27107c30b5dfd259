"""Copies a user's file, unzipped, to a place and a name of our own.

DuckDB then never sees the user's path, which it would read as a glob or a URL.
"""

import gzip
import io
import re
import zlib
from collections.abc import Iterator
from enum import Enum, auto
from pathlib import Path

from hushgram_common.errors import InputError
from hushgram_server.lab.tables.header import MAX_ROW_BYTES, SEPARATORS

MAX_FILE_BYTES = 20 * 2**30
_CHUNK = 2**20
_JSON_START = re.compile(rb'(\xef\xbb\xbf)?\s*(\[\s*)?\{\s*["}]')
_EMPTY_ROW = re.compile(rf"\n[ {SEPARATORS}]+(?=\n|\Z)")


class Format(Enum):
    DELIMITED = auto()
    JSON = auto()
    PARQUET = auto()


def unpack(source: Path, target: Path) -> Format:
    """Copy the file, and return its format, which its first bytes tell."""
    try:
        with source.open("rb") as raw, target.open("wb") as copy:
            file = gzip.GzipFile(fileobj=raw) if raw.peek(2).startswith(b"\x1f\x8b") else raw
            form, size = _format(file.peek(_CHUNK)), source.stat().st_size
            for chunk in _chunks(file, form):
                copy.write(chunk)
                if max(size, copy.tell()) > MAX_FILE_BYTES:
                    raise InputError("the file is over 20 GiB unzipped; keep fewer columns or rows")
    except UnicodeDecodeError:
        raise InputError("the file is not UTF-8 text or Parquet; save it as CSV in UTF-8") from None
    except (gzip.BadGzipFile, EOFError, zlib.error):
        raise InputError("the gzip file is damaged or cut short; get it again") from None
    except (FileNotFoundError, IsADirectoryError, PermissionError) as error:
        raise InputError(f"{error.strerror}; check the path") from None
    return form


def _format(start: bytes) -> Format:
    if start.startswith(b"PAR1"):
        return Format.PARQUET
    return Format.JSON if _JSON_START.match(start) else Format.DELIMITED


def _chunks(file: io.BufferedReader | gzip.GzipFile, form: Format) -> Iterator[bytes]:
    if form is Format.PARQUET:
        yield from iter(lambda: file.read(_CHUNK), b"")
        return
    with io.TextIOWrapper(file, encoding="utf-8-sig") as text:
        while lines := text.read(_CHUNK) + text.readline(MAX_ROW_BYTES):
            if form is Format.DELIMITED:
                # DuckDB passes over a blank line, but calls one of spaces or separators ragged.
                lines = _EMPTY_ROW.sub("\n", "\n" + lines)[1:]
            yield lines.encode()
