"""With noise, errors are clipped, and a number's intervals must allow for what was cut."""

import numpy as np
import pytest

from fedgrove_shared.workflows.train import EVALUATION
from outcome_studies import people, predicted, study_of, trained

STUDY = study_of({"type": "number", "range": [0, 365]}, noise=True)


def log_normal(rows, random):
    table = people(rows, random)
    return table.assign(y=np.exp(1 + 0.4 * table.x + random.normal(0, 0.9, rows)).clip(0, 365))


def bell_shaped(rows, random):
    table = people(rows, random)
    return table.assign(y=50 + 5 * table.x + random.normal(0, 8, rows))


def reported_and_true(table_of, seed):
    """Return the typical error in the report, and that of the sites' models on fresh rows."""
    random = np.random.default_rng(seed)
    results, models = trained(STUDY, table_of(3000, random), seed)
    fresh = table_of(50_000, random)
    errors = fresh.y - predicted(models, fresh)[:, 0]
    return results[EVALUATION].tasks[0].figures["rmse"], np.sqrt(np.mean(errors**2))


def test_the_typical_error_of_a_skewed_number_holds_the_truth():
    runs = [reported_and_true(log_normal, seed) for seed in range(8)]
    shown = [(reported, true) for reported, true in runs if reported]
    assert len(shown) >= 5
    assert all(reported.low <= true <= reported.high for reported, true in shown)


def test_that_of_a_bell_shaped_number_stays_narrow():
    runs = [reported_and_true(bell_shaped, seed) for seed in range(3)]
    for reported, true in runs:
        assert reported.value == pytest.approx(true, rel=0.15)
    assert np.median([reported.high / reported.value for reported, _ in runs]) < 1.2
