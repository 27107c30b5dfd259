"""Payloads of a text metric. Each report is one plain byte for its row, and the oracle's bytes."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from hushgram_common.arrays import Ints
from hushgram_common.errors import InputError
from hushgram_common.metrics import Metric


class RowReports(NamedTuple):
    row: int
    payload: bytes  # The oracle's.
    reports: int


def with_rows(metric: Metric, rows: Ints, payload: bytes) -> bytes:
    reports = np.frombuffer(payload, np.uint8).reshape(len(rows), metric.oracle.report_bytes)
    return np.column_stack([rows.astype(np.uint8), reports]).tobytes()


def by_row(metric: Metric, payload: bytes, count: int) -> Iterator[RowReports]:
    """Sort reports into their rows. A kind without a code has only row 0, and does not name it."""
    if not (code := metric.kind.code):
        yield RowReports(0, payload, count)
        return
    reports = np.frombuffer(payload, np.uint8).reshape(count, metric.report_bytes)
    rows = reports[:, 0].copy()
    for row in np.unique(rows).tolist():
        if row >= code.rows:
            raise InputError(f"a report names a row beyond the last of {code.rows}")
        own = reports[rows == row, 1:]
        yield RowReports(row, own.tobytes(), len(own))
