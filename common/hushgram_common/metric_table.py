"""Reads one `[metrics.NAME]` table: the keys that all kinds share, and their defaults."""

import math
from typing import Any

from hushgram_common import keys, limits
from hushgram_common.clock import Epochs, parse_duration
from hushgram_common.errors import InputError
from hushgram_common.keys import Table
from hushgram_common.kinds import KINDS, Kind
from hushgram_common.metrics import Metric

DEFAULT_DECOYS = 0.2
parse_budget = keys.between(limits.MIN_EPSILON, limits.MAX_EPSILON)
parse_cap = keys.between(limits.MIN_EPSILON, math.inf)
parse_decoys = keys.between(0, limits.MAX_DECOYS)
parse_window = keys.whole(1, limits.MAX_WINDOW)
_REQUIRED_KEYS = ("kind", "epsilon", "window", "epoch")
_OPTIONAL_KEYS = (
    *("description", "unit", "events", "by", "stride", "decoys", "oracle"),
    *("publish_epsilon", "lifetime_epsilon", "grace", "retention"),
)


def parse_table(name: str, table: Table, app: str | None) -> Metric:
    kind = _kind(table)
    events = _events(table, kind)
    window = keys.required(table, "window", parse_window)
    epochs = Epochs(keys.required(table, "epoch", parse_duration))
    if window * epochs.seconds > limits.MAX_DURATION_SECONDS:
        raise InputError("the window is over 100 years long; shorten window or epoch")
    epsilon, stride = keys.required(table, "epsilon", parse_budget), _stride(table, window)
    if events and stride != window:
        raise InputError("a metric of events reports once in a window; remove its stride")
    decoys = keys.optional(table, "decoys", parse_decoys, DEFAULT_DECOYS)
    return Metric(
        name=name,
        app=app,
        kind=kind.parse(table, epsilon * stride / window, decoys),
        events=events,
        by=None,
        epsilon=epsilon,
        window=window,
        stride=stride,
        epochs=epochs,
        decoys=decoys,
        oracle_name=keys.optional(table, "oracle", keys.one_of(*kind.oracles), kind.oracles[0]),
        k=None,
        publish_epsilon=keys.optional(table, "publish_epsilon", parse_budget, 1.0),
        lifetime_epsilon=keys.optional(table, "lifetime_epsilon", parse_cap, None),
        grace=_grace(table, epochs, events),
        retention=keys.optional(table, "retention", parse_duration, None),
        description=keys.optional(table, "description", keys.text, ""),
        unit=keys.optional(table, "unit", _unit, ""),
        table=table,
    )


def _kind(table: Table) -> type[Kind]:
    kind = KINDS[keys.required(table, "kind", keys.one_of(*KINDS))]
    if "app" in table:
        raise InputError("app is for the whole file; move it above the first [metrics.NAME]")
    known = (*_REQUIRED_KEYS, *kind.keys, *_OPTIONAL_KEYS)
    for key in table.keys() - known:
        raise InputError(f"unknown key {key!r}; a {kind.name} metric takes {', '.join(known)}")
    return kind


def _events(table: Table, kind: type[Kind]) -> bool:
    events = keys.optional(table, "events", keys.boolean, kind.needs_events)
    if kind.needs_events and not events:
        raise InputError(f"a {kind.name} metric always has events; remove `events = false`")
    return events


def _grace(table: Table, epochs: Epochs, events: bool) -> float:
    delay = epochs.seconds if events else 0
    grace = keys.optional(table, "grace", parse_duration, delay + epochs.seconds / 4)
    if grace < delay:
        raise InputError(
            "grace: events are reported in the epoch after their own, so this would lose them; "
            "make it at least one epoch"
        )
    return grace


def _unit(value: Any) -> str:
    if not isinstance(value, str) or len(value) > limits.MAX_UNIT_LENGTH or not value.isprintable():
        raise InputError(f'must be up to {limits.MAX_UNIT_LENGTH} printable characters, like "ms"')
    return value


def _stride(table: Table, window: int) -> int:
    stride = keys.optional(table, "stride", parse_window, window)
    if window % stride:
        *smaller, _ = (str(n) for n in range(1, window + 1) if window % n == 0)
        choices = f"{', '.join(smaller)} or {window}" if smaller else "1"
        raise InputError(f"stride {stride} does not divide window {window}; use {choices}")
    return stride
