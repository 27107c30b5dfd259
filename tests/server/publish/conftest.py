"""These tests are of the noise itself, so they keep the system's randomness."""

import pytest


@pytest.fixture(scope="module", autouse=True)
def seeded_module():
    pass


@pytest.fixture(autouse=True)
def seeded_test():
    pass
