"""docs/privacy.md must stay true to the code."""

import pkgutil
import re

import numpy as np
import pytest

from hushgram_client.controls import Controls
from hushgram_common import oracle


@pytest.fixture
def page(pytestconfig):
    return (pytestconfig.rootpath / "docs/privacy.md").read_text(encoding="utf-8")


def test_every_function_that_the_proof_names_exists(page):
    names = set(re.findall(r"`((?:common|client|server)\.\w+\.[\w.]+)`", page))
    assert len(names) > 30
    for name in names:
        found = pkgutil.resolve_name(f"hushgram_{name}")
        assert callable(found) or isinstance(found, property), name


def test_every_control_that_it_names_exists(page):
    names = set(re.findall(r"`(\w+)\(", page)) - {"Controls", "Device"}
    assert names
    assert names <= vars(Controls).keys()


@pytest.mark.parametrize(("lies", "points"), [(1, "0.011"), (1_000, "10.6")])
def test_liars_move_an_empty_bin_as_far_as_it_says(page, lies, points):
    grr, honest = oracle("auto", 5, 2.0), 14_286
    tally = np.full(5, honest * grr.q) + grr.tally(bytes(lies), lies)
    moved = 100 * grr.recover(tally, honest + lies)[0] / (honest + lies)
    assert moved == pytest.approx(float(points), rel=0.04)
    assert f"{points} points" in page
