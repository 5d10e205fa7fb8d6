"""Multiple imputation by chained equations, within one site (van Buuren, 2018, section 4.5).

Each incomplete feature is imputed in turn by predictive mean matching. The rows that have it are
resampled, so that the imputations differ as much as the model is in doubt (Rubin and Schenker,
1986). It is regressed on the formula's other terms and on the outcome. Each blank then takes the
value of one of the resampled rows whose predictions are nearest to its own. A number is also moved
by the gap between those two predictions, which matters where donors are few. That is the local
residual draw of Schenker and Taylor (1996).

Donors share the recipient's class of outcome where enough do. That keeps a relation between the
feature and the outcome that is not a straight line.
"""

from dataclasses import replace

import numpy as np

from fedgrove_shared.analysis.people import Columns, NamedRows, is_analysed, only_needed
from fedgrove_shared.arrays import Flags, Floats, Ints
from fedgrove_shared.estimation.life_table import CENSORED, EVENT
from fedgrove_shared.limits import MIN_COUNT
from fedgrove_shared.methods.regression.equations.efron import RiskSets
from fedgrove_shared.outcomes.survival import SurvivalOutcome
from fedgrove_shared.stages.site_data import SiteData
from fedgrove_shared.study.definition import Study
from fedgrove_shared.study.protocol import ParsedAnalysis
from fedgrove_shared.variables import Number

IMPUTATIONS = 20
CYCLES = 5
DONORS = 5
"""These three are the customary numbers (van Buuren, 2018, sections 2.8, 4.5.2 and 3.4.3)."""
DONORS_PER_TERM = 10
"""With fewer rows for each term a site would impute too weakly, and leave confounding behind."""
OUTCOME_CLASSES = 5
"""An outcome with more values than this is divided at its quantiles."""
TIE = 1e-9
"""Predictions are moved at random by this share of their spread, so that ties fall at random."""


def exactly_analysed(analysis: ParsedAnalysis, data: SiteData) -> NamedRows:
    """Return the rows that an analysis takes with exact sums, with their blanks as they are.

    A site that has too few values of a feature to impute it leaves out the rows that lack it.
    """
    study = data.study
    everyone = NamedRows.of(data.everyone, study)
    return only_needed(analysis, study, everyone).where(is_taken(analysis, study, everyone))


def is_taken(analysis: ParsedAnalysis, study: Study, everyone: NamedRows) -> Flags:
    """Say of each row whether it is among those `exactly_analysed`."""
    missing = analysis.declared.missing
    may_be_blank = set() if missing == "complete" else set(analysis.features)
    fewest = DONORS_PER_TERM * (1 + len(analysis.formula.terms))
    while True:
        chosen = is_analysed(analysis, study, everyone, may_be_blank)
        scarce = {
            name
            for name in (may_be_blank if missing == "impute" else ())
            if np.count_nonzero(~np.isnan(everyone.columns[name][chosen])) < fewest
        }
        if not scarce:
            return chosen
        may_be_blank -= scarce


def completed(
    analysis: ParsedAnalysis, data: SiteData, rows: NamedRows, imputation: int
) -> NamedRows:
    """Return the rows that are `exactly_analysed`, as one imputation completes them."""
    if analysis.declared.missing != "impute":
        return rows
    key = (analysis.name, imputation)
    if key not in data.imputed:
        random = np.random.default_rng([data.seed, imputation])
        data.imputed[key] = _imputed(analysis, data.study, rows, random)
    columns = dict(rows.columns)
    for name, values in data.imputed[key].items():
        columns[name] = columns[name].copy()
        columns[name][np.isnan(columns[name])] = values
    return replace(rows, columns=columns)


def _imputed(
    analysis: ParsedAnalysis, study: Study, rows: NamedRows, random: np.random.Generator
) -> Columns:
    """Return a value for each blank of each incomplete feature."""
    blanks = {name: np.isnan(rows.columns[name]) for name in analysis.features}
    blanks = {name: is_blank for name, is_blank in blanks.items() if is_blank.any()}
    if not blanks:
        return {}
    outcome, classes = _outcome_predictors(study, analysis.formula.outcome, rows)
    values = {name: rows.columns[name].copy() for name in analysis.features}
    for name, is_blank in blanks.items():
        values[name][is_blank] = random.choice(values[name][~is_blank], is_blank.sum())
    blocks = {name: _block(study, name, column) for name, column in values.items()}

    for _ in range(CYCLES if len(blanks) > 1 else 1):
        for name, is_blank in blanks.items():
            predictors = _predictors(analysis, name, blocks, outcome)
            pool = random.choice(np.flatnonzero(~is_blank), np.count_nonzero(~is_blank))
            predictions = _predictions(predictors, blocks[name], pool)
            donors = _donors(predictions, pool, np.flatnonzero(is_blank), classes, random)
            drawn = values[name][donors]
            if isinstance(feature := study.features[name], Number):
                drawn = (drawn + predictions[is_blank, 0] - predictions[donors, 0]).clip(
                    *feature.range
                )
            values[name][is_blank] = drawn
            blocks[name] = _block(study, name, values[name])
    return {name: values[name][is_blank] for name, is_blank in blanks.items()}


def _block(study: Study, name: str, values: Floats) -> Floats:
    """Return rows × columns, centred: the number itself, or an indicator of each later level."""
    feature = study.features[name]
    block = values[:, None]
    if not isinstance(feature, Number):
        block = np.equal(block, np.arange(1, len(feature.levels))).astype(float)
    centred: Floats = block - block.mean(axis=0)
    return centred


def _outcome_predictors(study: Study, name: str, rows: NamedRows) -> tuple[Floats, Ints]:
    """Return rows × columns that stand for the outcome, and each row's class of outcome.

    A time to an event is its status and its cumulative hazard (White and Royston, 2009).
    """
    family = study.outcomes[name]
    values = rows.outcome_values(study, name)
    if isinstance(family, SurvivalOutcome):
        spells = family.spells(values)
        sets = RiskSets.of(spells, spells.status == EVENT)
        at_risk = sets.totals(np.ones((len(rows), 1))).clip(1)
        hazards = sets.while_at_risk(sets.ties[:, None] / at_risk)
        events = np.column_stack([spells.status == EVENT, spells.status == CENSORED])
        return np.hstack([events, hazards]), (spells.status == EVENT).astype(np.int64)
    labels = family.task_labels(values).sum(axis=1)
    predictors = values
    if family.type == "count":
        predictors = np.log(np.column_stack([values[:, 0] + 1 / 2, family.label_sizes(values)]))
    starts = np.unique(labels)
    if len(starts) > OUTCOME_CLASSES:
        starts = np.quantile(labels, np.arange(OUTCOME_CLASSES) / OUTCOME_CLASSES)
    return predictors, np.searchsorted(starts, labels, side="left")


def _predictors(analysis: ParsedAnalysis, name: str, blocks: Columns, outcome: Floats) -> Floats:
    """Return the formula's terms, with the outcome in the place of the feature to be imputed.

    So where it interacts with another, its relation to the outcome may too (Tilling and others,
    2016). A spline enters as its number's straight line.
    """
    columns = []
    for term in analysis.formula.terms:
        product = np.ones((len(outcome), 1))
        for factor in term:
            block = outcome - outcome.mean(axis=0) if factor.name == name else blocks[factor.name]
            width = product.shape[1] * block.shape[1]
            product = (product[:, :, None] * block[:, None]).reshape(-1, width)
        columns.append(product)
    return np.hstack(columns)


def _predictions(predictors: Floats, targets: Floats, fitted: Ints) -> Floats:
    """Return every row's prediction, by least squares on the rows at `fitted`."""
    deviations = predictors.std(axis=0)
    varying = deviations > TIE * np.abs(predictors).max(axis=0)
    x = (predictors - predictors[fitted].mean(axis=0))[:, varying] / deviations[varying]
    inverse = np.linalg.pinv(x[fitted].T @ x[fitted], TIE, hermitian=True)
    predictions: Floats = x @ (inverse @ x[fitted].T @ targets[fitted])
    return predictions


def _donors(
    predictions: Floats, pool: Ints, recipients: Ints, classes: Ints, random: np.random.Generator
) -> Ints:
    """Return a donor from the pool for each recipient."""
    from scipy.spatial import KDTree  # slow to load, and few runs need it

    def untied(rows: Ints) -> Floats:
        moves = random.normal(size=(len(rows), predictions.shape[1]))
        return predictions[rows] + TIE * (np.abs(predictions).max() or 1) * moves

    donors = np.empty(len(recipients), np.int64)
    for outcome_class in np.unique(classes[recipients]):
        chosen = classes[recipients] == outcome_class
        alike = pool[classes[pool] == outcome_class]
        candidates = alike if len(alike) >= MIN_COUNT else pool
        _, found = KDTree(untied(candidates)).query(untied(recipients[chosen]), DONORS)
        nearest = np.asarray(found)
        picks = random.integers(DONORS, size=len(nearest))
        donors[chosen] = candidates[nearest[np.arange(len(nearest)), picks]]
    return donors
