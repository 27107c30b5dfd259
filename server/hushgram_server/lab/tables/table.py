"""A user's file as a table of text, in a DuckDB that can reach one temporary folder and no more.

Users' text enters a query only as a parameter. Columns go by their position, as c0, c1 and so on.
"""

import csv
import os
import re
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any

import duckdb

from hushgram_common.errors import HushgramError, InputError
from hushgram_server.lab.tables.header import MAX_ROW_BYTES, find_header, read_rows
from hushgram_server.lab.tables.unpack import Format, unpack

_SETTINGS: dict[str, Any] = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "python_enable_replacements": False,
    "threads": 2,  # Each needs its own part of the memory.
}
_MEMORY_BYTES = 400 * 10**6  # Beyond this, DuckDB spills to the folder.
_COLUMN_BYTES = 2**18  # What it cannot spill: its vectors for each column that it reads.
_UNCLOSED = 'a quote is not closed; close it, and write " inside quotes as ""'
_OUT_OF_ROOM = (duckdb.OutOfMemoryException, duckdb.IOException)


@contextmanager
def open_table(
    path: str | os.PathLike[str], encoding: str, wanted: Sequence[str] = ()
) -> Iterator["Table"]:
    """Every InputError inside the block gets the file's name. `wanted` helps to find the header."""
    with (
        tempfile.TemporaryDirectory(prefix="hushgram-") as folder,
        duckdb.connect(config={**_SETTINGS, "temp_directory": folder}) as db,
    ):
        db.execute("SET enable_progress_bar = false")
        db.execute("SET allowed_directories = ?", [[folder]])
        db.execute("SET enable_external_access = false")
        copy = Path(folder, "copy")
        try:
            yield Table(db, copy, unpack(Path(path), copy, encoding), wanted)
        except InputError as error:
            raise InputError(f"{os.fspath(path)}: {error}") from None
        except _OUT_OF_ROOM:
            raise HushgramError(
                f"{os.fspath(path)}: out of room while reading it; "
                f"free some space in {tempfile.gettempdir()}, or set TMPDIR to a larger disk"
            ) from None
        except RuntimeError as error:
            if str(error) == "Query interrupted":  # DuckDB's word for Ctrl-C.
                raise KeyboardInterrupt from None
            raise


class Table:
    def __init__(
        self, db: duckdb.DuckDBPyConnection, copy: Path, form: Format, wanted: Sequence[str]
    ) -> None:
        self.db, self._path, self._format = db, str(copy), form
        self.header = find_header(copy, wanted) if form is Format.DELIMITED else None
        self.names = self.header.names if self.header else self._field_names()

    def one(self, query: str, *parameters: object) -> tuple[Any, ...]:
        """Return a query's first row, or () if it has none."""
        return self.db.execute(query, parameters).fetchone() or ()

    def create(self, target: str, query: str) -> int:
        """Make a table of a query's rows, and return their number."""
        return int(self.one(f"CREATE TABLE {target} AS {query}")[0])

    def load(self, target: str, select: str, columns: Sequence[int]) -> int:
        """Create a table by `select` on the given columns, in the order of the file."""
        self.db.execute(f"SET memory_limit = '{_MEMORY_BYTES + _COLUMN_BYTES * len(columns)}B'")
        source, parameters = self._source(sorted(set(columns)))
        query = f"CREATE TABLE {target} AS SELECT {select} FROM {source}"
        return int(self._read(query, parameters)[0][0])

    def where(self, row: int, column: int) -> str:
        """Name a cell as an editor or a spreadsheet would. `row` counts loaded rows from 0."""
        number = row + 1
        if self.header:  # DuckDB does not count the blank lines that it passes over.
            rows = enumerate(read_rows(self._path, self.header.separator), 1)
            filled = (index for index, cells in rows if cells and index > self.header.row)
            number = next(islice(filled, row, None), number)
        return f"row {number:,}, column {self.names[column][:40]!r}"

    def _field_names(self) -> list[str]:
        if self._format is Format.PARQUET:
            fields = self._read("DESCRIBE FROM read_parquet(?)", [self._path])
        else:
            fields = self._read(
                """SELECT first(key ORDER BY place, key) AS name FROM (
                     SELECT DISTINCT unnest(keys) AS key, generate_subscripts(keys, 1) AS place
                     FROM (SELECT DISTINCT json_keys(json) AS keys FROM read_json_objects(?)))
                   WHERE key != '' GROUP BY lower(key) ORDER BY min(place), name""",
                [self._path],
            )
        if not fields:
            raise InputError("the file has no columns; it needs one object for each row")
        return [field[0] for field in fields]

    def _source(self, columns: Sequence[int]) -> tuple[str, list[object]]:
        if self.header:
            types = {f"c{column}": "VARCHAR" for column in range(len(self.names))}
            source = f"""read_csv(?, columns = ?, delim = ?, skip = ?, auto_detect = false,
                header = false, quote = '"', escape = '"', max_line_size = {MAX_ROW_BYTES},
                buffer_size = {2 * MAX_ROW_BYTES}, null_padding = true, parallel = true)"""
            return source, [self._path, types, self.header.separator, self.header.row]
        if self._format is Format.JSON:
            types = {self.names[column]: "VARCHAR" for column in columns}
            aliases = ", ".join(f"c{column}" for column in columns)
            source = f"read_json(?, columns = ?, case_insensitive_keys = true) AS file({aliases})"
            return source, [self._path, types]
        casts = ", ".join(f"#{column + 1}::VARCHAR AS c{column}" for column in columns)
        return f"(SELECT {casts} FROM read_parquet(?, hive_partitioning = false))", [self._path]

    def _read(self, query: str, parameters: Sequence[object]) -> list[tuple[Any, ...]]:
        try:
            return self.db.execute(query, parameters).fetchall()
        except _OUT_OF_ROOM:
            raise
        except duckdb.Error as error:
            if not (self.header and "parallel scanner does not support" in str(error)):
                raise InputError(self._explain(str(error))) from None
        # With line breaks in cells, DuckDB pads short rows on one thread only. There it drops all
        # that follows an unclosed quote, without a word.
        row = 1
        try:
            for _ in read_rows(self._path, self.header.separator, strict=True):
                row += 1
        except csv.Error:
            raise InputError(f"row {row:,}: {_UNCLOSED}") from None
        return self._read(query.replace("parallel = true", "parallel = false"), parameters)

    def _explain(self, message: str) -> str:
        """Turn DuckDB's page of advice on its own options into one line for our user."""
        if found := re.search(r"CSV Error on Line: (\d+)", message):
            row = f"row {int(found[1]):,}"
            if "Expected Number of Columns" in message:
                return (
                    f"{row}, column {len(self.names) + 1}: the header has only {len(self.names)} "
                    "columns; remove the extra cells, or quote a cell that holds the separator"
                )
            if "unterminated quote" in message:
                return f"{row}: {_UNCLOSED}"
            return f"{row} cannot be read; keep each row under 4 MiB"
        cause = re.sub(r'^[\w ]+ Error: | (in )?file ["\'].*?["\']', "", message.splitlines()[0])
        return f"cannot be read as {self._format.name} ({cause[:200]!a}); mend or export it again"
