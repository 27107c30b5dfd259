import math

import numpy as np
import pytest

from hushgram_common import InputError
from hushgram_common.fingerprint import accepted_fingerprints, fingerprint
from hushgram_common.metrics_file import parse_metric
from hushgram_common.reports import to_slots
from tests.support.metrics import table
from tests.support.stats import fits_binomial


def bins_of(declaration, *values):
    kind = parse_metric("m", declaration).kind
    names = dict(zip(kind.slots, kind.bins, strict=True))
    return [names[slot] for slot in to_slots(kind, [kind.encode(value) for value in values])]


def mark(declaration):
    return fingerprint(parse_metric("m", declaration))


def test_a_flag_without_a_value_is_false():
    values = (True, np.True_, 1, False, None)
    assert bins_of(table("flag"), *values) == ["true", "true", "true", "false", "false"]


def test_an_unknown_label_is_other_and_no_value_is_none():
    found = bins_of(table(capacity=9), "safari", "lynx", "none", 7, None, math.nan)
    assert found == ["safari", "other", "other", "other", "none", "none"]


def test_a_bucket_holds_its_lower_edge_and_the_ends_hold_the_rest():
    found = bins_of(table("buckets"), -5, 0, 9.99, 10, 1000, math.inf, 10**400, None, math.nan)
    assert found == [*["[0, 10)"] * 3, "[10, 100)", *["[100, 1000)"] * 3, "none", "none"]


@pytest.mark.parametrize(("value", "share"), [(30, 0.3), (None, 0.5), (-9, 0), (math.inf, 1)])
def test_a_mean_is_clamped_and_rounded_without_bias(value, share):
    kind = parse_metric("m", table("mean")).kind
    ones = to_slots(kind, np.full(100_000, kind.encode(value))).sum()
    assert fits_binomial(ones, 100_000, share)
    assert not fits_binomial(ones, 100_000, abs(share - 0.03))


@pytest.mark.parametrize(
    ("kind", "value"),
    [
        ("category", b"73"),
        ("flag", 73),
        ("flag", "73"),
        ("buckets", "73"),
        ("mean", np.str_("73x")),
    ],
)
def test_a_value_of_the_wrong_type_is_refused_without_being_quoted(kind, value):
    with pytest.raises(InputError) as caught:
        parse_metric("m", table(kind)).kind.encode(value)
    assert "73" not in str(caught.value)


def test_whatever_gives_the_bits_their_meaning_changes_the_fingerprint():
    variants = [
        *(table(kind) for kind in ("category", "flag", "buckets", "mean")),
        *(
            table(labels=labels)
            for labels in (["ab", "c", "d"], ["a", "bc", "d"], ["c", "ab", "d"])
        ),
        *(table(epsilon=2.5), table(epoch="2h"), table(window=2), table(window=2, stride=1)),
        *(table(oracle="oue"), table(oracle="sue"), table(capacity=4)),
        *(table("buckets", edges=[0, 10, 100, 999]), table("mean", default=0)),
    ]
    assert len(set(map(mark, variants))) == len(variants)


def test_what_only_the_server_needs_leaves_the_fingerprint_alone():
    resolved = parse_metric("m", table()).oracle.name
    same = table(description="x", publish_epsilon=3, grace="1s", retention="1d", oracle=resolved)
    assert mark(same | {"epsilon": 2, "epoch": "60m"}) == mark(table())


def test_each_shorter_list_of_labels_is_still_accepted():
    accepted = accepted_fingerprints(parse_metric("m", table(labels=list("abc"), capacity=5)))
    assert accepted == [mark(table(labels=list(s), capacity=5)) for s in ("a", "ab", "abc")]
