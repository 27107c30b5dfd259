"""Copies a user's file for DuckDB, which would read the user's own path as a glob or a URL."""

import gzip
import io
import re
import zlib
from collections.abc import Iterator
from pathlib import Path

from hushgram_common.errors import InputError
from hushgram_server.lab.tables.header import MAX_ROW_BYTES, SEPARATORS

MAX_FILE_BYTES = 20 * 2**30
_CHUNK = 2**20
_STARTS = {"PARQUET": b"PAR1", "JSON": rb'\s*(\[\s*)?\{\s*["}]', "CSV": b""}
_EMPTY_ROW = re.compile(rf'\n(?:[ {SEPARATORS}]|"")+(?=\n|\Z)'.encode())


def unpack(source: Path, target: Path, encoding: str) -> str:
    """Copy the file, with its text in UTF-8, and return its format, which its start tells."""
    form = None
    try:
        with source.open("rb") as raw, target.open("wb") as copy:
            for chunk in _chunks(raw, encoding):
                if not form and b"\0" in chunk[:4]:  # UTF-16 can pass for UTF-8.
                    raise UnicodeError
                form = form or next(key for key, start in _STARTS.items() if re.match(start, chunk))
                # DuckDB passes over a blank line, but takes one of spaces or separators for a row.
                copy.write(_EMPTY_ROW.sub(b"\n", b"\n" + chunk)[1:] if form == "CSV" else chunk)
                if max(source.stat().st_size, copy.tell()) > MAX_FILE_BYTES:
                    raise InputError("the file is over 20 GiB unzipped; keep fewer columns or rows")
    except (UnicodeError, LookupError):
        raise InputError(
            f"the file is neither Parquet nor text in {encoding!r}; name its encoding, as in "
            "--encoding windows-1252 or --encoding utf-16, or save it as CSV in UTF-8"
        ) from None
    except (gzip.BadGzipFile, EOFError, zlib.error):
        raise InputError("the gzip file is damaged or cut short; get it again") from None
    except (FileNotFoundError, IsADirectoryError, PermissionError) as error:
        raise InputError(f"{error.strerror}; check the path") from None
    return form or "CSV"


def _chunks(raw: io.BufferedReader, encoding: str) -> Iterator[bytes]:
    file = gzip.GzipFile(fileobj=raw) if raw.peek(2).startswith(b"\x1f\x8b") else raw
    if file.peek(4).startswith(_STARTS["PARQUET"]):
        yield from iter(lambda: file.read(_CHUNK), b"")
        return
    with io.TextIOWrapper(file, encoding=encoding) as text:
        while lines := text.read(_CHUNK) + text.readline(MAX_ROW_BYTES):
            yield lines.removeprefix("\ufeff").encode()
