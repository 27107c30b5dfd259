"""Reads `metrics.toml`, and says what to mend when it is wrong."""

import math
import os
import re
import tomllib
from collections.abc import Callable, Mapping
from itertools import pairwise
from typing import Any, TypeVar

from hushgram_common import limits
from hushgram_common.clock import Epochs, parse_duration
from hushgram_common.errors import InputError, NotFoundError
from hushgram_common.kinds import NONE, OTHER, Buckets, Category, Flag, Kind, Mean
from hushgram_common.metrics import Metric

MetricsSource = str | os.PathLike[str] | Mapping[str, Metric]
Table = dict[str, Any]
T = TypeVar("T")

_REQUIRED_KEYS = ("kind", "epsilon", "window", "epoch")
_OPTIONAL_KEYS = (
    "description",
    "stride",
    "publish_epsilon",
    "lifetime_epsilon",
    "oracle",
    "grace",
    "retention",
)
_KEYS_OF_KIND = {
    "flag": (),
    "category": ("labels", "capacity"),
    "buckets": ("edges",),
    "mean": ("lower", "upper", "default"),
}
_ORACLES = ("auto", "grr", "sue", "oue", "subset")
_MAX_NUMBER = 1e100  # Its square, a variance, must stay finite.


def load_metrics(source: MetricsSource) -> dict[str, Metric]:
    """Return the metrics that a file declares, by name. Metrics already loaded pass through."""
    if isinstance(source, Mapping):
        return dict(source)
    try:
        with open(source, encoding="utf-8-sig") as file:
            text = file.read(limits.MAX_METRICS_FILE_BYTES + 1)
        if len(text) > limits.MAX_METRICS_FILE_BYTES:
            raise InputError("the file is over 16 MiB; split its metrics among servers")
        return _parse_document(tomllib.loads(text))
    except OSError as error:
        problem = f"{error.strerror}; check the path, or write a starter with `hushgram init`"
    except UnicodeDecodeError:
        problem = "the file is not UTF-8 text; save it as UTF-8"
    except InputError as error:
        problem = str(error)
    except (ValueError, RecursionError) as error:
        problem = f"not valid TOML: {error}"
    raise InputError(f"{os.fspath(source)}: {problem}")


def find_metric(metrics: Mapping[str, T], name: str) -> T:
    if name not in metrics:
        known = ", ".join([*metrics][:20]) + (", ..." if len(metrics) > 20 else "")
        raise NotFoundError(f"there is no metric {name!r:.120}; the metrics are {known}")
    return metrics[name]


def parse_metric(name: str, table: Table) -> Metric:
    """Check one `[metrics.NAME]` table."""
    if not re.fullmatch(r"\w[\w.-]*", name, re.ASCII) or len(name) > limits.MAX_NAME_LENGTH:
        raise InputError(
            f"{name[:120]!r} cannot name a metric; "
            f'use up to {limits.MAX_NAME_LENGTH} ASCII letters, digits, "_", "." and "-"'
        )
    try:
        return _metric(name, table)
    except InputError as error:
        raise InputError(f'metric "{name}": {error}') from None


def _parse_document(document: Table) -> dict[str, Metric]:
    for key in document.keys() - {"metrics"}:
        raise InputError(f"unknown key {key!r}; every metric goes under [metrics.NAME]")
    tables = document.get("metrics")
    if not tables or not isinstance(tables, dict):
        raise InputError("no metric is declared; add a [metrics.NAME] table")
    if len(tables) > limits.MAX_METRICS:
        raise InputError(f"{len(tables):,} metrics are too many; use {limits.MAX_METRICS:,}")
    for name, table in tables.items():
        if not isinstance(table, dict):
            raise InputError(f"key {name!r} is outside a metric; put it under [metrics.NAME]")
    return {name: parse_metric(name, table) for name, table in tables.items()}


def _metric(name: str, table: Table) -> Metric:
    kind = _kind(table)
    window = _read(table, "window", _whole(1, limits.MAX_WINDOW))
    epochs = Epochs(_read(table, "epoch", parse_duration))
    if window * epochs.seconds > limits.MAX_DURATION_SECONDS:
        raise InputError("the window is over 100 years long; shorten window or epoch")
    oracles = ("auto", "grr") if isinstance(kind, Flag | Mean) else _ORACLES
    metric = Metric(
        name=name,
        kind=kind,
        epsilon=_read(table, "epsilon", parse_budget),
        window=window,
        stride=_stride(table, window),
        epochs=epochs,
        oracle_name=_optional(table, "oracle", _one_of(*oracles)) or "auto",
        publish_epsilon=_optional(table, "publish_epsilon", parse_budget) or 1.0,
        lifetime_epsilon=_optional(table, "lifetime_epsilon", parse_cap),
        grace=_optional(table, "grace", parse_duration) or epochs.seconds / 4,
        retention=_optional(table, "retention", parse_duration),
        description=_optional(table, "description", _text) or "",
        table=table,
    )
    if min(metric.epsilon, metric.publish_epsilon) / metric.turns < limits.MIN_EPSILON:
        raise InputError(
            f"{metric.turns} reports in a window leave each less than epsilon "
            f"{limits.MIN_EPSILON:g}; raise stride, epsilon or publish_epsilon"
        )
    return metric


def _kind(table: Table) -> Kind:
    name = _read(table, "kind", _one_of(*_KEYS_OF_KIND))
    known = (*_REQUIRED_KEYS, *_KEYS_OF_KIND[name], *_OPTIONAL_KEYS)
    for key in table.keys() - known:
        raise InputError(f"unknown key {key!r}; a {name} metric takes {', '.join(known)}")
    if name == "category":
        labels = _read(table, "labels", _labels)
        capacity = _optional(table, "capacity", _whole(len(labels), limits.MAX_BINS - 2))
        return Category(labels, capacity or len(labels))
    if name == "buckets":
        return Buckets(_read(table, "edges", _edges))
    if name == "mean":
        lower, upper, default = (_read(table, key, _number) for key in _KEYS_OF_KIND[name])
        if not lower < upper:
            raise InputError(f"lower {lower:g} must be less than upper {upper:g}")
        if not lower <= default <= upper:
            raise InputError(f"default {default:g} must be from {lower:g} to {upper:g}")
        return Mean(lower, upper, default)
    return Flag()


def _stride(table: Table, window: int) -> int:
    stride = _optional(table, "stride", _whole(1, limits.MAX_WINDOW)) or window
    if window % stride:
        *smaller, _ = (str(n) for n in range(1, window + 1) if window % n == 0)
        choices = f"{', '.join(smaller)} or {window}" if smaller else "1"
        raise InputError(f"stride {stride} does not divide window {window}; use {choices}")
    return stride


def _read(table: Table, key: str, parse: Callable[[Any], T]) -> T:
    if key not in table:
        raise InputError(f"{key} is missing; add a line `{key} = ...`")
    try:
        return parse(table[key])
    except InputError as error:
        raise InputError(f"{key}: {error}") from None


def _optional(table: Table, key: str, parse: Callable[[Any], T]) -> T | None:
    return _read(table, key, parse) if key in table else None


def _one_of(*choices: str) -> Callable[[Any], str]:
    def parse(value: Any) -> str:
        if value not in choices:
            raise InputError(f"{value!r} is not known here; use one of {', '.join(choices)}")
        return str(value)

    return parse


def _whole(least: int, most: int) -> Callable[[Any], int]:
    def parse(value: Any) -> int:
        if type(value) is not int or not least <= value <= most:
            raise InputError(f"must be a whole number from {least:,} to {most:,}, not {value!r}")
        return value

    return parse


def _number(value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise InputError(f"must be a number without quotes, not {value!r}")
    if not abs(value) <= _MAX_NUMBER:
        raise InputError(f"must be a finite number within ±{_MAX_NUMBER:g}, not {value!r}")
    return float(value) + 0.0  # Adding zero turns -0.0 into 0.0, which has the same meaning.


def parse_budget(value: Any, most: float = limits.MAX_EPSILON) -> float:
    if not limits.MIN_EPSILON <= _number(value) <= most:
        raise InputError(f"must be from {limits.MIN_EPSILON:g} to {most:g}, not {value!r}")
    return float(value)


def parse_cap(value: Any) -> float:
    return parse_budget(value, math.inf)


def _text(value: Any) -> str:
    if not isinstance(value, str) or len(value) > 1_000:
        raise InputError("must be text in quotes, of up to 1,000 characters")
    return value


def _labels(value: Any) -> list[str]:
    if not isinstance(value, list) or not value:
        raise InputError('must be a list of at least one label, like ["chrome", "firefox"]')
    if len(value) > limits.MAX_BINS - 2:
        raise InputError(f"{len(value):,} are too many; keep {limits.MAX_BINS - 2:,} at most")
    seen = set()
    for label in value:
        if not isinstance(label, str) or not 0 < len(label) <= limits.MAX_LABEL_LENGTH:
            raise InputError(
                f"{label!r:.60} must be text in quotes, "
                f"of 1 to {limits.MAX_LABEL_LENGTH} characters"
            )
        if label in (OTHER, NONE):
            raise InputError(f"every category has a bin {label!r}; remove or rename this label")
        if label in seen:
            raise InputError(f"{label!r} is listed twice; remove one")
        seen.add(label)
    return value


def _edges(value: Any) -> list[float]:
    if not isinstance(value, list) or not 2 <= len(value) <= limits.MAX_BINS:
        raise InputError(f"must be a list of 2 to {limits.MAX_BINS:,} numbers, like [0, 10, 100]")
    edges = [_number(edge) for edge in value]
    for low, high in pairwise(edges):
        if not low < high:
            raise InputError(f"{high:g} follows {low:g}; list them in rising order, each once")
    return edges
