"""A count's concordance against every pair, and its intervals when its errors are clipped."""

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from counts import COUNT
from fedgrove_shared.metrics.measures.measure import Outlook, Predicted
from fedgrove_shared.metrics.performance import Samples, Setting, judge
from outcome_studies import study_of

(RATES,) = study_of(COUNT).measures


def rows_of(counts, exposures, scores, weights=None, folds=None):
    size = len(counts)
    return Predicted(
        values=np.column_stack([counts, exposures]).astype(float),
        linear=scores[:, None],
        scores=scores,
        weights=np.ones(size) if weights is None else weights,
        people=np.arange(size),
        folds=np.zeros(size, int) if folds is None else folds,
        nuisance=np.zeros(0),
    )


def concordance(*columns):
    return RATES.concordance(RATES.from_rows(rows_of(*columns)))


def test_the_concordance_and_its_influences_are_those_of_the_weighted_pairs():
    random = np.random.default_rng(0)
    scores = random.normal(size=80).round(1)
    exposures = random.integers(1, 5, 80)
    counts = random.poisson(0.3 * exposures * np.exp(scores))
    folds = random.integers(0, 3, 80)
    excess = np.outer(counts, exposures) - np.outer(exposures, counts)
    pairs = excess.clip(0) * (folds[:, None] == folds)
    in_order = (1 + np.sign(scores[:, None] - scores)) / 2

    def by_pairs(weights):
        return weights @ (pairs * in_order) @ weights / (weights @ pairs @ weights)

    weights = random.uniform(0.5, 1, 80)
    result = concordance(counts, exposures, scores, weights, folds)
    assert result.value == pytest.approx(by_pairs(weights))
    slopes = [(by_pairs(weights + 1e-6 * step) - by_pairs(weights)) / 1e-6 for step in np.eye(80)]
    np.testing.assert_allclose(result.influence, slopes, atol=1e-7)
    assert result.denominator.value == pytest.approx(weights @ (pairs > 0) @ weights)


def test_with_at_most_one_event_in_equal_exposures_it_is_the_auc():
    random = np.random.default_rng(0)
    counts = random.binomial(1, 0.2, 200)
    scores = random.normal(size=200) + counts
    result = concordance(counts, np.full(200, 30), scores)
    assert result.value == pytest.approx(roc_auc_score(counts, scores))


@pytest.mark.parametrize("count", [0, 3])
def test_equal_rates_make_no_pairs(count):
    assert concordance(np.full(50, count), np.full(50, 0.7), np.linspace(0, 1, 50)).trials == 0


def clipped_ratio(frailty):
    """Return observed ÷ expected for the true rates, from sums with errors clipped to 4."""
    random = np.random.default_rng(0)
    scores = random.normal(0, 0.4, 10_000)
    multipliers = random.gamma(1 / frailty, frailty, 10_000) if frailty else 1
    rows = rows_of(random.poisson(np.exp(scores) * multipliers), np.ones(10_000), scores)
    bins = RATES.bins(Outlook(0, 0.4, np.zeros(0), error_limit=4), 4, is_exact=False)
    tally = RATES.tally(rows, bins)
    sums = np.bincount(tally.cells.ravel(), tally.amounts.ravel(), RATES.size(bins))
    sample = RATES.from_sums(sums, 1, bins, np.zeros(0))
    return judge(RATES, Samples(sample), Setting()).figures["observed_expected"]


def test_events_lost_to_clipping_do_not_make_true_rates_too_high():
    ratio = clipped_ratio(frailty=2)
    assert ratio.value < 0.95 and ratio.high > 1


def test_poisson_counts_get_no_allowance():
    ratio = clipped_ratio(frailty=0)
    assert ratio.low < 1 < ratio.high < 1.04
