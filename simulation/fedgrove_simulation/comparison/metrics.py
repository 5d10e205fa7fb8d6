"""Scores of a model's probabilities on a split's test rows, and intervals for their differences."""

from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtrit

from fedgrove_shared.arrays import Flags, Floats, Ints
from fedgrove_shared.estimation.likelihoods import MAX_LOG_MEAN
from fedgrove_shared.estimation.tally import Scale, Scored
from fedgrove_shared.metrics.figure import Figure
from fedgrove_shared.metrics.measures.classification import Classification, YesOrNo, log_odds
from fedgrove_shared.metrics.measures.measure import Measure, Predicted
from fedgrove_shared.outcomes.family import Family
from fedgrove_shared.study.definition import Study
from fedgrove_shared.variables import Ordinal
from fedgrove_simulation.baselines.pooled_rows import concatenate, people_of
from fedgrove_simulation.comparison import classes
from fedgrove_simulation.comparison.splits import TrainTestSplit, shuffled_keys

MIN_CLASS_AT_SITE = 5
"""With fewer test rows in either class, a site has no AUC for the task."""
RARE_LEVEL = 50
"""A level of an ordinal outcome that no more rows than this reach has no AUC or Brier score."""
BLOCKS = 20

Scores = dict[str, Floats]
"""Each metric has its value, then its value without each of `BLOCKS` blocks of test groups."""


class Interval(NamedTuple):
    mean: float
    low: float
    high: float


def score(
    study: Study,
    split: TrainTestSplit,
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
    risks = _site_after_site(split, probabilities)
    train = _site_after_site(split, split.train)
    test = _site_after_site(split, split.test)
    blocks = _blocks(split)
    parts: dict[str, list[Floats]] = {"auc": [], "brier": []}
    for metric, scores in class_scores(study, split, probabilities, tuned=tuned, only=only).items():
        parts[metric] = [scores]
    for name, family in study.outcomes.items():
        if only is not None and name not in only:
            continue
        values = rows.outcomes[:, study.column_positions(name)]
        means = risks[:, study.task_positions(name)]
        if _has_classes(name, family):
            judged = _tasks(name, family, values, means)
        else:
            people = people_of(study, rows, site) if family.has_entry else np.arange(len(rows))
            judged = _whole_outcome(name, family, values, means, people, train)
        for measure, predicted in judged:
            tested = predicted.where(test)
            for metric, scores in _figures(measure, tested, site[test], blocks[test]):
                parts.setdefault(metric, []).append(scores)
    return {metric: mean_of_defined(values) for metric, values in parts.items()}


def class_scores(
    study: Study,
    split: TrainTestSplit,
    probabilities: Mapping[str, Floats],
    *,
    tuned: bool,
    only: Container[str] | None = None,
) -> Scores:
    """Return the `classes.CLASS_METRICS` of `score`, which takes the same arguments."""
    outcomes = np.concatenate([rows.outcomes for rows in split.sites.values()])
    risks = _site_after_site(split, probabilities)
    test = _site_after_site(split, split.test)
    validation = _site_after_site(split, split.validation) & tuned
    blocks = _blocks(split)
    parts: dict[str, list[Floats]] = {metric: [] for metric in classes.CLASS_METRICS}
    for name, family in study.outcomes.items():
        if _has_classes(name, family) and (only is None or name in only):
            values = outcomes[:, study.column_positions(name)]
            at_least = risks[:, study.task_positions(name)]
            for metric, scores in _outcome_classes(values, at_least, test, validation, blocks):
                parts[metric].append(scores)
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
    """Return that of `first` less `second`, which were scored on the same splits."""
    return interval([ours - other for ours, other in zip(first, second, strict=True)])


def _site_after_site(split: TrainTestSplit, by_site: Mapping[str, NDArray[Any]]) -> NDArray[Any]:
    return np.concatenate([by_site[name] for name in split.sites])


def _blocks(split: TrainTestSplit) -> Ints:
    """A group is in the same block in every split, since splits share their people."""
    keys = np.concatenate([rows.split_keys for rows in split.sites.values()])
    return (shuffled_keys(keys, -1) % np.uint64(BLOCKS)).astype(np.int64)


def _has_classes(name: str, family: Family) -> bool:
    return isinstance(family.measures(name)[0], Classification)


def _tasks(
    name: str, family: Family, values: Floats, risks: Floats
) -> Iterator[tuple[Measure, Predicted]]:
    """Yield each yes-or-no task, under the risks as the model gave them."""
    for task, labels, of_task in zip(
        family.tasks(name), family.task_labels(values).T, risks.T, strict=True
    ):
        if isinstance(family, Ordinal) and np.nansum(labels) <= RARE_LEVEL:
            continue
        measure = YesOrNo(task.name, name, task.title, ())
        rows = Scored(labels[:, None], log_odds(of_task)[:, None], np.ones(len(labels)))
        yield measure, measure.predicted(rows, np.zeros(0))


def _whole_outcome(
    name: str, family: Family, values: Floats, means: Floats, people: Ints, train: Flags
) -> Iterator[tuple[Measure, Predicted]]:
    """Every model's nuisance, such as the course of risk, is made alike from the training rows."""
    likelihood = family.tasks(name)[0].likelihood
    with np.errstate(divide="ignore"):
        linear = likelihood.link(likelihood.feasible(means)).clip(-MAX_LOG_MEAN, MAX_LOG_MEAN)
    rows = Scored(values, linear, family.weights(values, people), people)
    nuisance = np.zeros(0)
    if pooled := family.pooled_sums:
        training = rows.where(train)
        middle = linear.mean(axis=0)
        errors = np.nan_to_num(
            family.task_labels(training.values) - likelihood.mean(training.linear)
        )
        typical_error = np.sqrt((errors**2).sum(axis=0) / max(len(errors), 1))
        scale = Scale(middle, linear.std(axis=0) + 1e-6, typical_error + 1e-6)
        sums = family.pooled_tally(training, scale).total(pooled.size)
        shared = family.pooled(sums, 0, scale, 0 * middle)
        nuisance = family.nuisance(likelihood.mean(middle), shared)
    for measure in family.measures(name):
        yield measure, measure.predicted(rows, nuisance)


def _figures(
    measure: Measure, rows: Predicted, site: Ints, blocks: Ints
) -> Iterator[tuple[str, Floats]]:
    """Yield its accuracy over all the rows, and any concordance as a mean over the sites."""
    yield measure.accuracy.key, _jackknifed(measure.accuracy, measure, rows, blocks)
    if measure.score.is_over_pairs:
        at_sites = (site == position for position in np.unique(site))
        by_site = [
            _jackknifed(measure.score, measure, rows.where(here), blocks[here]) for here in at_sites
        ]
        yield measure.score_key, mean_of_defined(by_site)


def _jackknifed(figure: Figure, measure: Measure, rows: Predicted, blocks: Ints) -> Floats:
    """Return the figure, and to first order what it would be without each block of the rows."""
    statistic = figure.definition(measure.from_rows(rows))
    if statistic is None or (figure.is_over_pairs and statistic.trials < MIN_CLASS_AT_SITE):
        return np.full(1 + BLOCKS, np.nan)
    by_block = np.bincount(blocks[rows.weights > 0], statistic.by_row, BLOCKS)
    return statistic.value - np.insert(by_block * BLOCKS / (BLOCKS - 1), 0, 0)


def _outcome_classes(
    values: Floats, at_least: Floats, test: Flags, validation: Flags, blocks: Ints
) -> Iterable[tuple[str, Floats]]:
    truth = values[:, 0]
    known = test & ~np.isnan(truth)
    pairs = truth[known].astype(int), _classes(at_least, truth, validation)[known]
    levels = at_least.shape[1] + 1
    kept = (blocks[known] != np.arange(-1, BLOCKS)[:, None]).astype(float)
    tables = np.array([classes.confusion(*pairs, levels, weights) for weights in kept])
    return classes.class_scores(tables).items()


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
