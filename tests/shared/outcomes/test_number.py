"""A number's prediction intervals, judged on fresh rows."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedgrove_shared.estimation.tally import Scale
from outcome_studies import people, predicted, study_of, trained

TRUTHS = {
    "ceiling": ((0, 48), lambda x, e: (44 + 5 * x + 7 * e).round()),
    "fanning": ((0, 300), lambda x, e: 100 + 8 * x + 6 * np.exp(0.4 * x) * e),
    "skewed": ((0, 200), lambda x, e: np.exp(1.5 + 0.4 * x + 0.6 * e)),
    "nearly exact": ((0, 300), lambda x, e: 100 + 20 * x + e),
}


def drawn(kind, rows, seed):
    random, (span, truth) = np.random.default_rng(seed), TRUTHS[kind]
    table = people(rows, random)
    return table.assign(y=truth(table.x, random.normal(size=rows)).clip(*span))


@pytest.mark.parametrize(
    ("kind", "noise"), [*((kind, False) for kind in TRUTHS), ("ceiling", True), ("fanning", True)]
)
def test_intervals_hold_nine_in_ten_even_at_a_site_with_no_labels(kind, noise):
    span, table, fresh = TRUTHS[kind][0], drawn(kind, 6000, 0), drawn(kind, 20_000, 1)
    table.loc[table.site == "c", "y"] = np.nan
    _, models = trained(study_of({"type": "number", "range": span}, noise), table)
    mean, low, high = predicted(models, fresh).T
    assert (np.diff([0 * low + span[0], low, mean, high, 0 * low + span[1]], axis=0) >= 0).all()
    inside = fresh.y.between(low, high)
    assert inside.groupby(fresh.site).mean().tolist() == pytest.approx([0.9] * 3, abs=0.03)
    assert inside.groupby(fresh.x > 0).mean().tolist() == pytest.approx([0.9] * 2, abs=0.05)
    if kind != "nearly exact":
        narrow, wide = sorted((high - low)[side].mean() for side in (fresh.x < -1, fresh.x > 1))
        assert wide > 2 * narrow


def test_a_site_with_smaller_errors_gets_narrower_intervals():
    random = np.random.default_rng(0)
    table, fresh = people(2400, random), people(9000, random)
    for own in (table, fresh):
        errors = np.where(own.site == "a", 3, 10) * random.normal(size=len(own))
        own["y"] = 100 + 8 * own.x + errors
    _, models = trained(study_of({"type": "number", "range": [0, 200]}), table)
    inside = fresh.y.between(*predicted(models, fresh).T[1:])
    assert inside.groupby(fresh.site).mean().tolist() == pytest.approx([0.9] * 3, abs=0.04)


@given(st.integers(0, 10**6), st.floats(0, 1e4))
def test_sums_that_are_all_noise_still_give_an_interval_round_the_mean(seed, noise):
    random = np.random.default_rng(seed)
    family = study_of({"type": "number", "range": [-1, 3]}).outcomes["y"]
    sums, scale = (
        random.normal(0, noise**0.5, family.pooled_sums.size),
        Scale(*random.random((3, 1))),
    )
    pooled = family.pooled(sums, noise, scale, random.normal(size=1))
    nuisance = family.nuisance(np.array([0.5]), pooled)
    mean, low, high = family.predictions(random.normal(0.5, 1, (50, 1)), nuisance).T
    assert ((low >= -1) & (low <= mean) & (mean <= high) & (high <= 3) & (low < high)).all()
