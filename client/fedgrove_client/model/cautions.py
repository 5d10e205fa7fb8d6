"""What anyone who uses a model must be told of it, wherever its predictions go."""

from collections.abc import Container, Iterator, Mapping
from typing import NamedTuple

from fedgrove_shared.metrics.intervals import Estimate
from fedgrove_shared.metrics.measures.measure import Measure
from fedgrove_shared.metrics.precision import least_count
from fedgrove_shared.reporting.cells import listed
from fedgrove_shared.reporting.findings import FAIR, USEFUL
from fedgrove_shared.reporting.titles import in_sentence
from fedgrove_shared.schema import Schema
from fedgrove_shared.stages.deliver.messages import CoordinatorModel
from fedgrove_shared.variables import Levelled


class Caution(Schema):
    outcome: str | None
    """With None, it bears on every outcome."""
    text: str


class StudyDoubt(NamedTuple):
    """The whole study did not show that the model predicts this measure."""

    measure: Measure
    score: Estimate | None
    """This rules out a fair score. It is None where the study was too imprecise to do that."""


def study_doubt(measure: Measure, scores: Mapping[str, Estimate | None]) -> StudyDoubt | None:
    """A model that was stored before release 0.3.0 has no scores, and so raises no doubt."""
    if measure.name not in scores:
        return None
    score = scores[measure.name]
    if score:
        is_weak = measure.score.is_over_pairs and score.value < USEFUL
        if score.low > (measure.score.chance or 0) and not is_weak:
            return None
    # For normal scores, Gini's concordance C goes with R² = (2·C − 1)².
    fair = FAIR if measure.score.is_over_pairs else (2 * FAIR - 1) ** 2
    return StudyDoubt(measure, score if score and score.high < fair else None)


def study_cautions(shared: CoordinatorModel, settled: Container[str] = ()) -> Iterator[Caution]:
    """Yield what the whole study showed. A site's own records have `settled` some measures."""
    study = shared.study
    unfitted = shared.description.unfitted(study)
    for name in study.outcomes:
        tasks = [task for task in study.tasks if task.outcome == name and task.name in unfitted]
        if tasks:
            titles = listed(in_sentence(task.title) for task in tasks)
            text = f"The study had too few records to fit {titles}, so that is rough at best."
            yield Caution(outcome=name, text=text)
    for measure in study.measures:
        doubt = study_doubt(measure, shared.scores)
        if not doubt or measure.name in settled:
            continue
        if doubt.score:
            yield no_better_than_guessing(measure)
        elif measure.name not in unfitted:
            title = in_sentence(measure.title)
            text = f"The study was too small to show that the model beats guessing for {title}."
            yield Caution(outcome=measure.outcome, text=text)


def no_better_than_guessing(measure: Measure) -> Caution:
    title = in_sentence(measure.title)
    text = f"Do not rely on the model for {title}: it did little or no better than guessing."
    return Caution(outcome=measure.outcome, text=text)


def rare_levels(shared: CoordinatorModel) -> dict[str, tuple[int, ...]]:
    """Return each feature's levels that the study had too few people with to measure.

    A penalised model draws such a level towards the average, however severe it truly is.
    """
    study = shared.study
    by_feature = {}
    for name, distribution in zip(study.feature_names, shared.description.features, strict=True):
        if isinstance(study.features[name], Levelled):
            counts = distribution.counts
            enough = min(least_count(distribution.variance), max(counts))
            if rare := tuple(level for level, count in enumerate(counts) if count < enough):
                by_feature[name] = rare
    return by_feature
