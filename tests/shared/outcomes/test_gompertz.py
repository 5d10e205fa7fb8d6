"""An interval whose events are lost in noise takes its hazard from the others' trend."""

import numpy as np
import pytest

from fedgrove_shared.outcomes.gompertz import centres, smoothed_hazards


def test_the_trend_is_that_of_the_baseline_and_not_of_the_survivors():
    ends = np.array([10.0, 20, 30, 40])
    # The frail have died, so each interval's people are hardier than the last's.
    case_mix = np.array([0.3, 0, -0.3, -0.6])
    true = 0.05 * np.exp(0.07 * centres(ends, 0) + case_mix)
    rough = true * [3, 1, 1, 1]
    noise = np.array([1e12, 0, 0, 0])
    smoothed = smoothed_hazards(rough, np.full(4, 5000.0), case_mix, noise, ends, 0)
    assert smoothed == pytest.approx(true, rel=0.03)
