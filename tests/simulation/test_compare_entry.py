"""Every baseline allows for delayed entry, and is scored among those at risk."""

import numpy as np
import pytest

from cohorts import sites_of
from delayed_entry import Cohort, study_of, table_of
from fedgrove_simulation.baselines import BASELINES
from fedgrove_simulation.comparison.compare import run_trial
from fedgrove_simulation.comparison.splits import random_split

COHORT = Cohort(people=4000, sites=2)
STUDY = study_of(COHORT)


@pytest.fixture(scope="module")
def sites():
    return sites_of(table_of(COHORT, 0), STUDY)


@pytest.mark.parametrize("name", ["target-only", "pooled-intercepts", "feda"])
def test_a_baselines_odds_are_the_hazard_of_the_interval(sites, name):
    means = BASELINES[name].predict(STUDY, sites, 0)["s1"][:, 1]
    table = table_of(COHORT, 0).query("site == 's1'")
    truth = COHORT.rates(table)[0] * (COHORT.baseline(365) - COHORT.baseline(180))
    assert np.median(means / (1 - means) / truth) == pytest.approx(1, abs=0.15)


@pytest.mark.parametrize("name", ["cox", "joint", "pooled-logistic"])
def test_c_is_given_and_the_brier_score_is_not(sites, name):
    scores = run_trial(name, STUDY, random_split(sites, 50, 0), 0).scores
    assert scores["c"][0] == pytest.approx(0.68, abs=0.03) and np.isnan(scores["brier"][0])
