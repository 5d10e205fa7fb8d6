"""The model under test, and the study under which it is tested."""

import base64
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from scipy.special import logit

from fedgrove_shared.arrays import Floats
from fedgrove_shared.errors import UserError
from fedgrove_shared.outcomes.ordinal import OrdinalOutcome
from fedgrove_shared.protocol.plan import Frozen
from fedgrove_shared.stages.deliver.messages import CoordinatorModel
from fedgrove_shared.study.definition import Study
from fedgrove_shared.variables import Binary, Number

ANY_SCORE = Number(type="number", range=(-1e9, 1e9))
MIN_RISK = 1e-15


@dataclass(frozen=True)
class Subject:
    """What both sides know of it."""

    study: Study
    nuisance: Mapping[str, Floats]
    against: str | None
    """The feature of `study` that holds a published score."""


def freeze(model: CoordinatorModel, against: str | None) -> Frozen:
    return Frozen(model=base64.b64encode(model.to_bytes()).decode(), against=against)


def thaw(frozen: Frozen | None) -> CoordinatorModel:
    try:
        return CoordinatorModel.from_bytes(base64.b64decode(frozen.model if frozen else ""))
    except ValueError:
        raise UserError(
            "The plan is to validate a model, and holds none that can be read."
        ) from None


def _with_score(study: Study, against: str | None) -> Study:
    """The study with that column among its features, so that it is read and checked like one."""
    if against is None:
        return study
    variable = study.variables.get(against, ANY_SCORE)
    if not isinstance(variable, Number | Binary):
        raise UserError(
            f"{against!r} is of type {variable.type}, and a score must be a number. "
            "Give one under [derived]."
        )
    fields = study.model_dump()
    fields["features"][against] = fields.get("inputs", {}).pop(against, variable.model_dump())
    try:
        return Study.model_validate(fields)
    except ValueError:
        raise UserError(
            f"{against!r} cannot be a score to compare with. It must be a number, and may not be "
            "an outcome, a column under [columns], or derived from an outcome."
        ) from None


def study_for(trained: Study, given: Study | None, against: str | None) -> Study:
    """The one under which a model is validated. It keeps the model's method."""
    study = _with_score((given or trained).model_copy(update={"model": trained.model}), against)
    require_testable(trained, study, against)
    return study


def require_testable(trained: Study, study: Study, against: str | None) -> None:
    """A study for validation may differ in all but the model's features and outcomes."""
    free = {"missing", "label", "range", "unit"}
    for name, feature in trained.features.items():
        own = study.features.get(name)
        if own is None or own.model_dump(exclude=free) != feature.model_dump(exclude=free):
            raise UserError(
                f"[features] {name} must be declared as it was when the model was made."
            )
    theirs, ours = (
        [(name, own.model_dump(exclude=free - {"range"})) for name, own in one.outcomes.items()]
        for one in (trained, study)
    )
    if theirs != ours:
        raise UserError("[outcomes] must be as they were when the model was made, in that order.")
    if against is not None and not isinstance(study.features.get(against), Number | Binary):
        raise UserError(f"The study does not read the score {against!r}.")
    for name, outcome in study.outcomes.items():
        if against is not None and outcome.has_entry:
            raise UserError(
                f"The model cannot be compared with {against!r}, since {name} has delayed entry, "
                "and the AUC at a horizon needs people who were all followed from the start. "
                "Validate it without another score."
            )


def model_columns(values: Floats, study: Study, trained: Study) -> Floats:
    return values[:, [*map(study.feature_names.index, trained.feature_names)]]


def log_odds(risks: Floats) -> Floats:
    found: Floats = logit(risks.clip(MIN_RISK, 1 - MIN_RISK))
    return found


def as_predicted(linear: Floats, subject: Subject) -> Floats:
    """An ordinal outcome's predictions are put in order, and it is those that are tested."""
    linear = linear.copy()
    for name, outcome in subject.study.outcomes.items():
        if isinstance(outcome, OrdinalOutcome):
            own = subject.study.task_positions(name)
            levels = outcome.predictions(linear[:, own], subject.nuisance.get(name, np.zeros(0)))
            linear[:, own] = log_odds(levels[:, :0:-1].cumsum(axis=1)[:, ::-1])
    return linear
