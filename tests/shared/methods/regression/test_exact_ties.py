"""Cox's model with exact sums, when many events are tied."""

from itertools import permutations

import numpy as np
import pytest

from confounded import coefficients
from fedgrove_shared.estimation.spells import Spells
from fedgrove_shared.methods.regression.equations.efron import efron_profile
from fedgrove_shared.methods.regression.equations.exact_ties import exact_profile
from regression_cases import CASES, Case, estimates, study_of, table_of

WEIGHTS = np.array([0.9, -0.5])


def over_every_order(x, spells, weights):
    """The log-likelihood, with each order of the tied events written out."""
    risks = np.exp(x @ weights)
    total = 0
    for time in np.unique(spells.time[spells.status == 1]):
        tied = (spells.time == time) & (spells.status == 1)
        others = risks[(spells.entry < time) & (time <= spells.time) & ~tied].sum()
        orders = np.array(list(permutations(risks[tied])))
        total += np.log((orders / (others + orders.cumsum(axis=1))).prod(axis=1).sum())
    return total


@pytest.mark.parametrize("seed", range(4))
def test_the_likelihood_and_its_derivatives_are_those_over_every_order(seed):
    random = np.random.default_rng(seed)
    x = random.normal(size=(22, 2)) * (1 + seed)
    entry = random.integers(0, 3, 22) * 1.0
    spells = Spells(entry, entry + random.integers(1, 4, 22), 1 * (random.random(22) < 0.7))
    events = spells.status == 1
    profile = exact_profile(x, spells, events, WEIGHTS)
    assert profile.log_likelihood == pytest.approx(over_every_order(x, spells, WEIGHTS), abs=1e-6)

    for step, slope, row in zip(
        1e-5 * np.eye(2), profile.gradients.sum(axis=0), profile.information, strict=True
    ):
        above, below = (over_every_order(x, spells, WEIGHTS + move) for move in (step, -step))
        assert slope == pytest.approx((above - below) / 2e-5, abs=1e-5)
        above, below = (exact_profile(x, spells, events, WEIGHTS + move) for move in (step, -step))
        np.testing.assert_allclose(
            row, (below.gradients - above.gradients).sum(axis=0) / 2e-5, atol=1e-5
        )


def test_without_ties_it_is_the_usual_partial_likelihood():
    random = np.random.default_rng(0)
    x = random.normal(size=(200, 2))
    spells = Spells(np.zeros(200), random.random(200), 1 * (random.random(200) < 0.7))
    exact, efron = (
        rule(x, spells, spells.status == 1, WEIGHTS) for rule in (exact_profile, efron_profile)
    )
    assert exact.log_likelihood == pytest.approx(efron.log_likelihood)
    np.testing.assert_allclose(exact.information, efron.information, rtol=1e-6)


@pytest.mark.parametrize(
    "case",
    [
        CASES["cox, whole years"],
        CASES["cox, years rounded down"],
        Case("cox", rows=1500, sites=15, level=-1, effect=1, tick=1),
        Case("cox", rows=2000, level=-1, effect=1, tick=1, visits=2),
    ],
)
def test_times_in_whole_years_bias_nothing(case):
    errors, standard_errors, _ = estimates(case, 8, noise=False)
    standardised = errors / standard_errors
    assert standardised.mean().abs().max() < 1 and standardised.abs().max().max() < 3.5


def test_the_report_says_when_efrons_rule_was_not_used():
    for tick, is_exact in ((1, True), (1 / 365, False)):
        case = Case("cox", rows=1500, tick=tick)
        _, fitted = coefficients(study_of(case, noise=False), table_of(case, 0)[0])
        assert ("tied times" in fitted.chosen) == is_exact
