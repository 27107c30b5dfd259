"""Bins are known by their names. This is the one place that lines up two lists of them."""

import functools

Bins = tuple[str, ...]

OTHER = "other"
NONE = "none"
OVER = "over"


@functools.lru_cache(maxsize=64)
def union(*lists: Bins) -> Bins:
    """Return every name once. The first list keeps its order.

    A name that a later list adds goes just before the next known name of that list. So a new
    label comes before `other` and `none`.
    """
    merged, *later = lists
    for bins in later:
        known = set(merged)
        before: dict[str, list[str]] = {}
        waiting: list[str] = []
        for name in bins:
            if name in known:
                before[name], waiting = waiting, []
            else:
                waiting.append(name)
        merged = (*(new for name in merged for new in (*before.get(name, ()), name)), *waiting)
    return merged


@functools.lru_cache(maxsize=64)
def places(bins: Bins, within: Bins) -> list[int]:
    """Return where each of `bins` is in `within`, which must have them all."""
    place_of = {name: place for place, name in enumerate(within)}
    return [place_of[name] for name in bins]


def common_places(one: Bins, other: Bins) -> tuple[list[int], list[int]]:
    """Return where the names that both have are in `one`, and where in `other`."""
    known = set(other)
    both = tuple(name for name in one if name in known)
    return places(both, one), places(both, other)
