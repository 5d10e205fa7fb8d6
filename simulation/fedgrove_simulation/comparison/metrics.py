"""Scores of a model's probabilities on a split's test rows, and intervals for their differences."""

from collections.abc import Container, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from fedgrove_shared.arrays import Flags, Floats, Ints
from fedgrove_shared.estimation.tally import Scale, Scored, Tally
from fedgrove_shared.metrics.discrimination import auc, pairs_won
from fedgrove_shared.outcomes.family import Family
from fedgrove_shared.outcomes.measures.classification import Classification
from fedgrove_shared.outcomes.measures.measure import MAX_KNOTS, Frame
from fedgrove_shared.study.definition import Study
from fedgrove_simulation.baselines.pooled_rows import concatenate, people_of
from fedgrove_simulation.comparison import classes
from fedgrove_simulation.comparison.splits import Split, shuffled_keys

MIN_CLASS_AT_SITE = 5
"""With fewer test rows in either class, a site has no AUC for the task."""
RARE_LEVEL = 50
"""A level of an ordinal outcome that no more rows than this reach has no AUC or Brier score."""
BLOCKS = 20
_INSIDE = 1e-12, 1 - 1e-12
"""So that a mean label has a finite link."""

Scores = dict[str, Floats]
"""For each metric: its value, then its value without each of `BLOCKS` blocks of test groups."""


class Interval(NamedTuple):
    mean: float
    low: float
    high: float


def score(
    study: Study,
    split: Split,
    probabilities: Mapping[str, Floats],
    *,
    tuned: bool = True,
    only: Container[str] | None = None,
) -> Scores:
    """`auc`, `brier`, `classes.CLASS_METRICS`, and any others that the study's measures name.

    `probabilities` holds each task's mean label. A metric that no rows define is NaN.
    AUC and C are taken within each site, then averaged over sites and over tasks. Classes come
    from thresholds chosen on the validation rows if `tuned`, and are otherwise the likeliest.
    `only` names the outcomes to score, if not all.
    """
    rows, site = concatenate(split.sites)
    risks = np.concatenate([probabilities[name] for name in split.sites])
    train, test, validation = (
        np.concatenate([role[name] for name in split.sites])
        for role in (split.train, split.test, split.validation)
    )
    # A group is in the same block in every split, since splits share their people.
    block = shuffled_keys(rows.split_keys, -1) % np.uint64(BLOCKS)
    weights = (block.astype(int) != np.arange(-1, BLOCKS)[:, None]).astype(float)

    parts: dict[str, list[Floats]] = {name: [] for name in ("auc", "brier", *classes.CLASS_METRICS)}
    for name, family in study.outcomes.items():
        if only is not None and name not in only:
            continue
        values = rows.outcomes[:, study.column_positions(name)]
        at_least, measures = risks[:, study.task_positions(name)], family.measures(name)
        if not isinstance(measures[0], Classification):
            linear = family.tasks(name)[0].likelihood.link(at_least.clip(*_INSIDE))
            seen = Scored(values, linear, weights[0])
            if family.has_entry:
                people = people_of(study, rows, site)
                seen = Scored(values, linear, family.weights(values, people), people)
            for metric, found in _measured(name, family, seen, train, test, site, weights):
                parts.setdefault(metric, []).append(found)
            continue
        for truth, risk in zip(family.labels(values).T, at_least.T, strict=True):
            known = test & ~np.isnan(truth)
            if known.any() and not (family.type == "ordinal" and np.nansum(truth) <= RARE_LEVEL):
                own = weights[:, known]
                parts["auc"].append(_within_site_auc(truth[known], risk[known], site[known], own))
                parts["brier"].append(own @ (truth - risk)[known] ** 2 / own.sum(axis=1).clip(1))
        truth = values[:, 0]
        predicted = _classes(at_least, truth, validation & tuned)
        known, levels = test & ~np.isnan(truth), at_least.shape[1] + 1
        pairs = truth[known].astype(int), predicted[known]
        tables = np.array([classes.confusion(*pairs, levels, own) for own in weights[:, known]])
        for metric, found in classes.class_scores(tables).items():
            parts[metric].append(found)
    return {metric: mean_of_defined(values) for metric, values in parts.items()}


def interval(scores: Sequence[Floats]) -> Interval:
    """A 95% interval for the mean over splits, from one entry of `Scores` for each split.

    The variance is the jackknife's over test groups, plus that of the mean over splits.
    """
    defined = np.array([values for values in scores if not np.isnan(values[0])])
    if not len(defined):
        return Interval(np.nan, np.nan, np.nan)
    mean = mean_of_defined(list(defined))
    variance = (BLOCKS - 1) * mean[1:].var()
    if len(defined) > 1:
        variance += defined[:, 0].var(ddof=1) / len(defined)
    margin = float(stdtrit(BLOCKS - 1, 0.975) * np.sqrt(variance))
    return Interval(float(mean[0]), float(mean[0]) - margin, float(mean[0]) + margin)


def paired_interval(first: Sequence[Floats], second: Sequence[Floats]) -> Interval:
    """For `first` less `second`, which were scored on the same splits."""
    return interval([one - other for one, other in zip(first, second, strict=True)])


def _measured(
    name: str, family: Family, seen: Scored, train: Flags, test: Flags, site: Ints, weights: Floats
) -> Iterator[tuple[str, Floats]]:
    """For an outcome that is no class, by its own `Measure`.

    Every model's nuisance, such as a life table, is made alike from all the training rows.
    """
    training, tested = seen.where(train), seen.where(test)
    middle, spread = seen.linear.mean(axis=0), seen.linear.std(axis=0) + 1e-6
    likelihood = family.tasks(name)[0].likelihood
    errors = np.nan_to_num(family.labels(training.values) - likelihood.mean(training.linear))
    scale = Scale(middle, spread, np.sqrt((errors**2).sum(axis=0) / max(len(errors), 1)) + 1e-6)
    sums = family.pooled_tally(training, scale).total(
        family.pooled_sums.size if family.pooled_sums else 0
    )
    nuisance = family.nuisance(likelihood.mean(middle), family.pooled(sums, 0, scale, 0 * middle))
    frame, site, weights = Frame(middle, spread, nuisance, MAX_KNOTS), site[test], weights[:, test]
    for measure in family.measures(name):
        cells, amounts = measure.tally(tested, frame)
        totals = (
            Tally(cells, amounts * own[:, None]).total(measure.size(MAX_KNOTS)) for own in weights
        )
        found = (measure.performance(own, 0, frame).headlines()[measure.name] for own in totals)
        figures = [own[measure.accuracy_key] for own in found]
        yield measure.accuracy_key, np.array([own.value if own else np.nan for own in figures])
        if measure.score_key != measure.accuracy_key:
            sets, risk = measure.pairs(tested.values), measure.ranking(tested.linear, nuisance)
            at_sites = (site == position for position in np.unique(site))
            by_site = [
                _concordance(sets[..., here], risk[here], (weights * tested.weights)[:, here])
                for here in at_sites
            ]
            yield measure.score_key, mean_of_defined(by_site)


def _concordance(sets: Floats, risk: Floats, weights: Floats) -> Floats:
    """Over `Measure.pairs`, for each way of weighting the rows."""
    sums = np.zeros((2, len(weights)))
    if sets.any(axis=1).sum(axis=1).min() >= MIN_CLASS_AT_SITE:
        for lower, higher in zip(*sets, strict=True):
            truth = np.where(lower + higher, higher, np.nan)
            sums += np.sum(pairs_won(truth, risk, weights), axis=2)
    with np.errstate(invalid="ignore"):
        share: Floats = sums[0] / sums[1]
    return share


def _within_site_auc(truth: Floats, risk: Floats, site: Ints, weights: Floats) -> Floats:
    at_sites = [site == position for position in np.unique(site)]
    return mean_of_defined(
        [
            auc(truth[here], risk[here], weights[:, here])
            for here in at_sites
            if min(truth[here].sum(), (1 - truth[here]).sum()) >= MIN_CLASS_AT_SITE
        ]
    )


def _classes(at_least: Floats, truth: Floats, validation: Flags) -> Ints:
    known = validation & ~np.isnan(truth)
    if not known.any():
        return classes.likeliest_classes(at_least)
    thresholds = classes.choose_thresholds(at_least[known], truth[known].astype(int))
    return classes.classes_at(at_least, thresholds)


def mean_of_defined(parts: list[Floats]) -> Floats:
    """Over the parts that are defined. A part that one block leaves undefined keeps its value."""
    defined = [np.where(np.isnan(part), part[0], part) for part in parts if not np.isnan(part[0])]
    mean: Floats = np.mean(defined, axis=0) if defined else np.full(1 + BLOCKS, np.nan)
    return mean
