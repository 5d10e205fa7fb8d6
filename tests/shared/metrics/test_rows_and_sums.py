"""Every figure of every type of outcome: from rows, from sums, and by an outside oracle.

Scores and times lie on the grid, with many ties, so the sums lose nothing.
"""

from dataclasses import replace

import numpy as np
import pytest
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit, logit
from sklearn import metrics as oracle
from statsmodels.duration.survfunc import CumIncidenceRight

from concordances import wolbers_c
from fedgrove_shared.estimation.tally import Scored
from fedgrove_shared.metrics.bins import Bins
from fedgrove_shared.metrics.performance import Samples, Setting, judge
from outcome_studies import study_of

ROWS = 900
SURVIVAL = {"type": "survival", "time": "t", "event": "e", "competing": "k", "horizons": [4, 8]}
OUTCOMES = {
    "binary": {"type": "binary"},
    "ordinal": {"type": "ordinal", "levels": [0, 1, 2]},
    "number": {"type": "number", "range": [0, 50]},
    "count": {"type": "count", "range": [0, 500], "exposure": "years"},
    "survival": SURVIVAL,
    "entry": SURVIVAL | {"entry": "start"},
}


class Case:
    """One outcome's rows, each of whose questions has its scores moved to the nearest knots."""

    def __init__(self, kind, seed=0):
        random = np.random.default_rng(seed)
        self.study = study_of(OUTCOMES[kind])
        self.measure = self.study.measures[-1]
        z = random.normal(size=ROWS)
        truth = 0.7 * z + 0.1
        tasks = len(self.study.tasks)
        self.linear = z[:, None] * (np.arange(tasks) < 2) - 1 - np.arange(tasks) / 2
        self.nuisance = np.zeros(0)
        if kind in ("binary", "ordinal"):
            columns = [np.digitize(truth + random.logistic(size=ROWS), [0.5, 1.5][:tasks])]
        elif kind == "number":
            self.linear = 0.4 + z[:, None] / 10
            self.nuisance = np.array([np.linspace(0.2, 0.6, 5), [-0.15] * 5, [0.2] * 5])
            columns = [(20 + 5 * truth + random.gamma(2, 3, ROWS) - 6).clip(0, 50).round()]
        elif kind == "count":
            years = random.uniform(0.1, 4, ROWS)
            columns = [random.poisson(years * np.exp(truth - 1) * random.gamma(1, 1, ROWS)), years]
        else:
            self.nuisance = np.tile(np.arange(1, 11) / 10, (2, 2, 1))
            scales = np.array([np.full(ROWS, 12), 9 * np.exp(-truth), np.full(ROWS, 25)])
            ends = random.exponential(scales)
            status = ends.argmin(axis=0)
            time = np.ceil(ends.min(axis=0))
            columns = [time, status == 1, status == 2]
            columns += [np.floor(time * random.uniform(-1, 0.9, ROWS).clip(0))] * (kind == "entry")
            self.time = time
            self.status = status
        self.values = np.column_stack(columns).astype(float)
        self.rows = {}
        self.bins = {}
        for question in self.measure.questions:
            self._put_on_grid(question)

    def _put_on_grid(self, question):
        rows = question.predicted(Scored(self.values, self.linear, np.ones(ROWS)), self.nuisance)
        bins = Bins(
            kind="fine",
            knots=33,
            middle=rows.scores.mean(),
            deviation=rows.scores.std(),
            is_exact=True,
            edges=tuple(np.arange(getattr(question, "time", 1) + 1)),
            error_limit=20,
        )
        scores = bins.scores[np.abs(rows.scores[:, None] - bins.scores).argmin(axis=1)]
        self.rows[question.name] = rows._replace(scores=scores)
        self.bins[question.name] = bins

    def scores(self, question=-1):
        return self.rows[self.measure.questions[question].name].scores

    def judged(self, through_sums):
        def sample(measure, at_thresholds=False):
            name = measure.questions[-1].name
            if not through_sums:
                return measure.from_rows(self.rows[name])
            bins = self.bins[name].at_thresholds() if at_thresholds else self.bins[name]
            sums = measure.tally(self.rows[name], bins).total(measure.size(bins))
            return measure.from_sums(sums, 0, bins, self.nuisance)

        measure = self.measure
        samples = Samples(
            whole=sample(measure),
            earlier={horizon.name: sample(horizon) for horizon in measure.earlier},
            at_thresholds={q.name: sample(q, True) for q in measure.questions if q.is_yes_or_no},
        )
        return judge(measure, samples, Setting())


def everything(task):
    """Each estimate by a name, but for the histogram of errors, whose bars depend on the bins."""
    estimates = dict(task.figures)
    for place, point in enumerate(task.calibration):
        estimates[f"calibration {place}"] = point.observed
        estimates[f"predicted {place}"] = point.observed.model_copy(
            update={"value": point.predicted}
        )
    for name, decisions in (("net benefit", task.net_benefit), ("decision", task.plots.decisions)):
        estimates |= {f"{name} {point.threshold:.6f}": point.model for point in decisions}
    for point in task.plots.roc:
        estimates[f"sensitivity {point.threshold:.6f}"] = point.sensitivity
        estimates[f"false positives {point.threshold:.6f}"] = point.false_positive_rate
    for place, curve in enumerate(
        filter(None, [task.plots.incidence, *task.plots.incidence_by_risk])
    ):
        estimates |= {
            f"curve {place} {t}": r for t, r in zip(curve.times, curve.risks, strict=True)
        }
    for horizon in task.horizons:
        estimates |= {f"{horizon.measure.name} {k}": v for k, v in everything(horizon).items()}
    return {name: estimate for name, estimate in estimates.items() if estimate}


@pytest.mark.parametrize("kind", OUTCOMES)
def test_rows_and_sums_give_the_same_figures(kind):
    case = Case(kind)
    rows = case.judged(through_sums=False)
    sums = case.judged(through_sums=True)
    assert (sums.records, sums.events) == pytest.approx((rows.records, rows.events))
    of_rows = everything(rows)
    of_sums = everything(sums)
    assert of_rows.keys() == of_sums.keys()
    assert len(of_rows) > 12
    undefined = {"slope", "brier"} if kind == "entry" else set()
    assert {key for key, estimate in rows.figures.items() if not estimate} == undefined
    for name, estimate in of_rows.items():
        assert of_sums[name].value == pytest.approx(estimate.value, abs=1e-7), name
    # Sums do not say how the errors at one knot go with exposure, or whose spells are whose.
    is_approximate = kind in ("count", "entry")
    for name in (
        of_rows if kind in ("binary", "ordinal", "survival") else rows.figures.keys() & of_rows
    ):
        ratio = (of_sums[name].high - of_sums[name].low) / (of_rows[name].high - of_rows[name].low)
        assert 0.85 < ratio < 1.35 if is_approximate else ratio == pytest.approx(1), name


def values_of(task):
    return {key: estimate.value for key, estimate in task.figures.items() if estimate}


def standard_error(estimate):
    return (estimate.high - estimate.low) / 2 / 1.959964


def yes_or_no_figures(truth, scores, weights=None):
    risks = expit(scores)
    fit = sm.GLM(truth, sm.add_constant(scores), sm.families.Binomial(), var_weights=weights).fit()
    return {
        "auc": oracle.roc_auc_score(truth, risks, sample_weight=weights),
        "brier": oracle.brier_score_loss(truth, risks, sample_weight=weights),
        "slope": fit.params[1],
        "observed_expected": np.average(truth, weights=weights) / risks.mean(),
    }


@pytest.mark.parametrize("kind", ["binary", "ordinal"])
def test_a_yes_or_no_against_scikit_learn_and_statsmodels(kind):
    case = Case(kind)
    task = case.judged(through_sums=True)
    truth = (case.values[:, 0] >= len(case.study.tasks)).astype(float)
    scores = case.scores()
    assert values_of(task) == pytest.approx(yes_or_no_figures(truth, scores))
    robust = sm.Logit(truth, sm.add_constant(scores)).fit(disp=0, cov_type="HC0")
    assert standard_error(task.figures["slope"]) == pytest.approx(robust.bse[1], rel=1e-5)
    wins = np.sign(scores[truth == 1][:, None] - scores[truth == 0]) / 2
    delong = sum(wins.mean(axis=side).var() / wins.shape[1 - side] for side in (0, 1))
    assert standard_error(task.score) == pytest.approx(delong**0.5, rel=0.005)
    assert len(task.plots.roc) > 8 and len(task.net_benefit) > 4
    for point in task.plots.roc:
        is_treated = scores >= logit(point.threshold) - 1e-9
        assert point.sensitivity.value == pytest.approx(oracle.recall_score(truth, is_treated))
        assert point.false_positive_rate.value == pytest.approx(is_treated[truth == 0].mean())
    for decision in task.net_benefit:
        benefits = truth - (1 - truth) * decision.threshold / (1 - decision.threshold)
        assert decision.treat_all == pytest.approx(benefits.mean())
        treated = benefits * (expit(scores) >= decision.threshold)
        assert decision.model.value == pytest.approx(treated.mean())
        assert standard_error(decision.model) == pytest.approx(treated.std() / ROWS**0.5)


def test_a_number_against_scikit_learn_and_statsmodels():
    case = Case("number")
    task = case.judged(through_sums=True)
    truth = case.values[:, 0]
    means = case.scores()
    _, low, high = case.study.outcomes["y"].predictions(case.linear, case.nuisance).T
    fit = sm.OLS(truth, sm.add_constant(means)).fit(cov_type="HC0")
    expected = {
        "r2": oracle.r2_score(truth, means),
        "rmse": oracle.root_mean_squared_error(truth, means),
        "bias": np.mean(truth - means),
        "observed_expected": truth.mean() / means.mean(),
        "slope": fit.params[1],
        "coverage": np.mean((low <= truth) & (truth <= high)),
        "width": np.mean(high - low),
    }
    assert values_of(task) == pytest.approx(expected)
    assert standard_error(task.figures["slope"]) == pytest.approx(fit.bse[1])
    bars = task.plots.residuals
    counts, _ = np.histogram(truth - means, [bar.low for bar in bars[1:]])
    assert [bar.share for bar in bars[1:-1]] == pytest.approx(counts / ROWS)


def test_a_count_against_statsmodels_with_intervals_that_allow_for_overdispersion():
    case = Case("count")
    task = case.judged(through_sums=False)
    counts, years = case.values.T
    rates = np.exp(case.scores())
    model = sm.GLM(counts, sm.add_constant(case.scores()), sm.families.Poisson(), exposure=years)
    robust = model.fit(cov_type="HC0")
    explained = oracle.d2_tweedie_score(counts / years, rates, sample_weight=years, power=1)
    expected = {
        "deviance_explained": explained,
        "observed": counts.sum() / years.sum(),
        "expected": rates @ years / years.sum(),
        "observed_expected": counts.sum() / (rates @ years),
        "slope": robust.params[1],
    }
    assert values_of(task) == pytest.approx(expected)
    assert standard_error(task.figures["slope"]) == pytest.approx(robust.bse[1], rel=1e-5)
    assert robust.bse[1] > 1.5 * model.fit().bse[1]
    level = sm.GLM(counts, np.ones(ROWS), sm.families.Poisson(), exposure=years * rates)
    ratio = task.figures["observed_expected"]
    error = level.fit(cov_type="HC0").bse[0] * ratio.value
    assert standard_error(ratio) == pytest.approx(error, rel=0.01)


def test_survival_against_statsmodels_and_a_sum_over_every_pair():
    case = Case("survival")
    task = case.judged(through_sums=True)
    time = case.time
    status = case.status
    assert task.score.value == pytest.approx(wolbers_c(time, status, case.scores(), 8))
    curve = CumIncidenceRight(time, status)
    # Censoring comes after the events at the same time.
    followed = sm.SurvfuncRight(time + 0.5 * (status == 0), status == 0)
    for place, horizon in enumerate(task.horizons):
        end = horizon.measure.time
        at_end = np.searchsorted(curve.times, end)
        truth = ((status == 1) & (time <= end)).astype(float)
        steps = np.searchsorted(followed.surv_times, time.clip(0, end))
        weights = ((status > 0) | (time >= end)) / np.r_[1, followed.surv_prob][steps]
        known = weights > 0
        scores = case.scores(place)
        expected = yes_or_no_figures(truth[known], scores[known], weights[known])
        expected["observed"] = curve.cinc[0][at_end]
        expected["expected"] = expit(scores).mean()
        expected["observed_expected"] = expected["observed"] / expected["expected"]
        assert values_of(horizon) == pytest.approx(expected)
        error = standard_error(horizon.figures["observed"])
        assert error == pytest.approx(curve.cinc_se[0][at_end], rel=0.01)


def test_delayed_entry_against_risk_sets_counted_one_by_one():
    case = Case("entry")
    task = case.judged(through_sums=True)
    entry = case.values[:, -1]
    time = case.time
    assert task.score.value == pytest.approx(wolbers_c(time, case.status, case.scores(), 8, entry))
    surviving = 1
    risks = [0]
    for moment in range(1, 9):
        at_risk = (entry < moment) & (moment <= time)
        ending = case.status[at_risk] * (time[at_risk] == moment)
        risks.append(risks[-1] + surviving * np.mean(ending == 1))
        surviving *= np.mean(ending == 0)
    assert [risk.value for risk in task.plots.incidence.risks] == pytest.approx(risks[1:])


@pytest.mark.parametrize("kind", OUTCOMES)
def test_each_influence_is_the_derivative_in_that_rows_weight(kind):
    case = Case(kind)
    rows = case.rows[case.measure.questions[-1].name]
    direction = np.random.default_rng(1).normal(size=ROWS)
    nudged = rows._replace(weights=1 + 1e-6 * direction)
    for figure in {*case.measure.figures, *case.measure.questions[-1].figures}:
        before, after = (figure.definition(case.measure.from_rows(r)) for r in (rows, nudged))
        if before:
            change = (after.value - before.value) / 1e-6
            assert before.by_row @ direction == pytest.approx(change, rel=2e-3), figure.key


@given(st.integers(0, 10**6), st.integers(0, 40))
def test_c_is_a_sum_over_every_pair_within_a_fold(seed, count):
    random = np.random.default_rng(seed)
    time, status, risk, folds = random.integers(0, [[12], [3], [4], [2]], (4, count))
    measure = study_of(SURVIVAL).measures[0]
    values = np.column_stack([time, status == 1, status == 2]).astype(float)
    nuisance = np.tile(np.arange(1, 11) / 10, (2, 2, 1))
    rows = measure.predicted(Scored(values, np.zeros((count, 3)), np.ones(count)), nuisance)
    sample = measure.from_rows(rows._replace(scores=risk.astype(float)))
    expected = pytest.approx(wolbers_c(time, status, risk, 8), nan_ok=True)
    assert measure.concordance(sample).value == expected
    apart = measure.concordance(replace(sample, strata=folds))
    parts = [
        measure.concordance(
            measure.from_rows(rows._replace(scores=1.0 * risk).where(folds == fold))
        )
        for fold in (0, 1)
    ]
    assert apart.numerator.value == pytest.approx(sum(part.numerator.value for part in parts))
    assert apart.denominator.value == pytest.approx(sum(part.denominator.value for part in parts))
