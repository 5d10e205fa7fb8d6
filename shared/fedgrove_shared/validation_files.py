"""What a validation leaves, be it federated or of one table."""

from collections.abc import Sequence
from pathlib import Path
from typing import Self

from fedgrove_shared.files import storage
from fedgrove_shared.metrics.calibration import CalibrationPoint
from fedgrove_shared.metrics.intervals import Estimate
from fedgrove_shared.metrics.utility import Decision
from fedgrove_shared.protocol.plan import Plan
from fedgrove_shared.reporting.page import write_report
from fedgrove_shared.schema import Schema
from fedgrove_shared.stages.validate.comparison import ScoreComparison
from fedgrove_shared.stages.validate.coordinator import Validation
from fedgrove_shared.study.definition import Study

VALIDATION_FILE = "validation.json"


class CurvePoint(Schema):
    predicted: float
    observed: Estimate

    @classmethod
    def of(cls, point: CalibrationPoint) -> Self:
        return cls(predicted=point.predicted, observed=point.observed)


class NetBenefit(Schema):
    """It is for each person."""

    threshold: float
    model: Estimate
    treat_all: float

    @classmethod
    def of(cls, decision: Decision) -> Self:
        return cls(threshold=decision.threshold, model=decision.model, treat_all=decision.treat_all)


class ValidationSummary(Schema):
    """Figures have 95% intervals, and are None where the records are too few."""

    study: str
    """The study's name."""
    performance: dict[str, dict[str, Estimate | None]]
    """By task: `auc`, `observed_expected`, `slope` and `brier`. A number has `r2`, `slope`,
    `bias`, `rmse`, `coverage` and `width`, and `observed_expected` if its range is not below 0.
    Survival has `c` and the last horizon's four, and each horizon, as `death_90`, has its own
    four, `observed` and `expected`. A count has `deviance_explained`, the rates `observed` and
    `expected`, `observed_expected` and `slope`."""
    calibration: dict[str, tuple[CurvePoint, ...]]
    """By task, the curve's points: `predicted` and `observed`."""
    net_benefit: dict[str, tuple[NetBenefit, ...]]
    """By task: `threshold`, `model` and `treat_all`, at those of 13 risks from 1% to 90% that
    have enough people on each side. With exact sums over several sites, a risk is left out if
    it would show a count of 1 to 9."""
    against: str | None
    """The score with which the model was compared, if any."""
    comparison: dict[str, ScoreComparison | None]
    """By task: the AUCs `model` and `other`, and their `difference`. With `reversed`, the other
    score was lower in those with the outcome, and its order was turned round."""


def write_validation(
    folder: Path,
    study: Study,
    validation: Validation,
    against: str | None,
    setting: str,
    *,
    plan: Plan | None = None,
    dropped: Sequence[str] = (),
    simulated: bool = False,
    at_sites: object = None,
    exact_counts: bool = False,
) -> ValidationSummary:
    """Write the report and `validation.json`. Only a run across sites has a `plan`.

    `at_sites` is the coordinator's review of the sites, if they were measured one by one.
    """
    summary = ValidationSummary(
        study=study.name,
        performance=validation.headlines,
        calibration={
            question.measure.name: tuple(map(CurvePoint.of, question.calibration))
            for question in validation.questions
        },
        net_benefit={
            question.measure.name: tuple(map(NetBenefit.of, question.net_benefit))
            for question in validation.questions
            if question.measure.is_yes_or_no
        },
        against=against,
        comparison=validation.comparisons,
    )
    write_report(
        folder,
        "fedgrove_shared.reporting",
        "validation.html",
        study,
        exact_counts=exact_counts,
        validation=validation,
        against=against,
        setting=setting,
        plan=plan,
        environments=[*plan.environments] if plan else [],
        dropped=dropped,
        simulated=simulated,
        at_sites=at_sites,
    )
    storage.save(folder / VALIDATION_FILE, summary)
    return summary
