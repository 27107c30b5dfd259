"""The made-up fleet of `simulate` and `demo`."""

import numpy as np
import pytest

from hushgram_server.lab.population import Population
from tests.support.publishing import metric_of

EPOCH = 1_700_000_000 - 1_700_000_000 % 90  # No jump of the fleet comes in the next epochs.


@pytest.mark.parametrize("turnover", [0, 0.01, 0.1, 1])
def test_a_lane_keeps_its_devices_and_their_values_but_for_the_turnover(turnover):
    metric, population = metric_of(bins=9, window=2, stride=2), Population(40_000, turnover)
    (values, ids, _), (later, later_ids, _) = (
        population.in_turn(metric, EPOCH + t) for t in (0, 2)
    )
    stayed, same = ids == later_ids, values.astype(int) == later.astype(int)
    assert stayed.mean() == pytest.approx(max(1 - 2 * turnover, 0), abs=0.02)
    assert np.unique(np.append(ids, later_ids)).size == ids.size + np.sum(~stayed)
    assert np.sum(same & stayed) >= 0.7 * stayed.sum()
    assert np.sum(same & ~stayed) <= 0.4 * np.sum(~stayed)
