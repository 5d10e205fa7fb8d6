"""With noise, the bounds on one person's part must not leave an interval narrow and wrong."""

from unittest.mock import patch

import numpy as np
import pytest

from confounded import coefficients
from fedgrove_shared.methods.regression.noisy import estimator
from fedgrove_shared.methods.regression.noisy.information import denoised_information
from regression_cases import Case, study_of, table_of


@pytest.mark.parametrize("method", ["logistic", "poisson", "cox"])
def test_a_rare_level_with_many_of_the_events_is_not_credited_with_others_information(method):
    """The model is right, so the sites should measure about the information that it implies."""
    level = -5.2 if method == "logistic" else -6.4
    case = Case(method, rows=6000, level=level, exposed=0.01, effect=3.8)
    for seed in range(4):
        table, _ = table_of(case, seed)
        with patch.object(estimator, "denoised_information", wraps=denoised_information) as spy:
            term = coefficients(study_of(case), table, seed)[0].loc["z = yes"]
        last = spy.call_args.kwargs
        assert last["measured"].value[-1, -1] < 1.7 * last["implied"][-1, -1]
        assert abs(term.coefficient - case.effect) < 3 * term.standard_error


def test_the_interval_covers_the_effect_of_a_level_that_holds_a_skewed_outcomes_tail():
    case = Case("linear", rows=3000, exposed=0.12)
    errors = []
    for seed in range(20):
        table, _ = table_of(case, seed)
        luck = np.random.default_rng([seed, 1]).lognormal(-0.5, 1, len(table))
        table["y"] = ((2 + 6 * table.z) * luck).clip(0, 500)
        term = coefficients(study_of(case), table, seed)[0].loc["z = yes"]
        errors.append((term.coefficient - 6) / term.standard_error)
    assert np.mean(np.abs(errors) < 1.96) >= 0.85
    assert abs(np.mean(errors)) < 1
