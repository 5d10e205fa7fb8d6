import numpy as np
import pytest

from cohorts import sites_of, small_study, small_table
from fedgrove_shared.metrics.discrimination import auc
from fedgrove_simulation.comparison.models import run_model


@pytest.mark.parametrize("noise", [False, True])
@pytest.mark.parametrize("model", ["logistic", "hier-pop", "hier"])
def test_awkward_sites_and_columns_still_give_useful_probabilities(model, noise):
    study, table = small_study(noise=noise), small_table(sizes=(300, 60, 60, 1, 40))
    table.loc[table.site == "b", "ill"] = None
    table.loc[table.site == "c", "ill"] = "1"
    table["grade"], table["pulse"] = None, "80"
    table.loc[table.site == "e", ["sex", "ward"]] = None
    sites = sites_of(table, study)
    attempt = run_model(model, study, sites)
    assert attempt.converged
    assert all((np.abs(own - 0.5) <= 0.5).all() for own in attempt.probabilities.values())
    assert auc(study.labels(sites["a"].outcomes)[:, 0], attempt.probabilities["a"][:, 0]) > 0.58
