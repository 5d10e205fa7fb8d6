"""What a validation leaves, be it federated or of one table."""

from collections.abc import Sequence
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from fedgrove_shared.files import storage
from fedgrove_shared.metrics.intervals import Estimate
from fedgrove_shared.outcomes.measures.measure import Performance
from fedgrove_shared.reporting.page import write_report
from fedgrove_shared.schema import Schema
from fedgrove_shared.stages.validate.comparison import Comparison
from fedgrove_shared.stages.validate.coordinator import Validation
from fedgrove_shared.stages.validate.net_benefit import NetBenefit
from fedgrove_shared.stages.validate.questions import questions
from fedgrove_shared.study.definition import Study

VALIDATION_FILE = "validation.json"


class CurvePoint(Schema):
    predicted: float
    observed: Estimate


class ValidationSummary(Schema):
    """Figures have 95% intervals, and are None where the records are too few."""

    study: str
    """The study's name."""
    performance: dict[str, dict[str, Estimate | None]]
    """By task: `auc`, `observed_expected`, `slope` and `brier`. A number has `r2`, `slope`,
    `bias`, `rmse`, `coverage` and `width`, and `observed_expected` if its range is not below 0.
    Survival has `c` and the last horizon's four, and each horizon, as `death_90`, has its own
    four, `observed` and `expected`."""
    calibration: dict[str, tuple[CurvePoint, ...]]
    """By task, the curve's points: `predicted` and `observed`."""
    net_benefit: dict[str, tuple[NetBenefit, ...]]
    """By task: `threshold`, `model` and `treat_all`, at those of 13 risks from 1% to 90% that
    have enough people on each side. With exact sums over several sites, a risk is left out if
    it would show a count of 1 to 9."""
    against: str | None
    """The score with which the model was compared, if any."""
    comparison: dict[str, Comparison | None]
    """By task: the AUCs `model` and `other`, and their `difference`."""


def write_validation(
    folder: Path,
    study: Study,
    found: Validation,
    against: str | None,
    setting: str,
    *,
    environments: Sequence[str] = (),
    forests: Sequence[object] = (),
    exact_counts: bool = False,
) -> ValidationSummary:
    curves: list[Any] = [own for task in found.tasks for own in getattr(task, "horizons", (task,))]
    summary = ValidationSummary(
        study=study.name,
        performance=found.headlines,
        calibration={
            question.name: tuple(CurvePoint(**point._asdict()) for point in own.calibration)
            for question, own in zip(questions(study), curves, strict=True)
        },
        net_benefit=found.net_benefit,
        against=against,
        comparison=found.comparisons,
    )
    write_report(
        folder,
        "fedgrove_shared.reporting",
        "validation.html",
        study,
        exact_counts=exact_counts,
        found=found,
        tasks=[_with_headlines(task, found) for task in found.tasks],
        against=against,
        setting=setting,
        questions=questions(study),
        environments=environments,
        forests=forests,
    )
    storage.save(folder / VALIDATION_FILE, summary)
    return summary


def _with_headlines(task: Performance, found: Validation) -> Performance:
    """A validation's own counts may be finer than a measure's. The page shows only those."""
    own = found.headlines[task.measure.name]
    finer = {key: own[key] for key in own.keys() & {one.name for one in fields(task)}}
    return replace(task, score=own[task.measure.score_key], **finer)  # type: ignore[arg-type]
