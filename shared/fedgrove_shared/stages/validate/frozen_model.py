"""The model under test, and the study under which it is tested."""

import base64
from collections.abc import Mapping
from dataclasses import dataclass

from fedgrove_shared.arrays import Floats
from fedgrove_shared.errors import UserError
from fedgrove_shared.protocol.plan import ValidationTarget
from fedgrove_shared.stages.deliver.messages import CoordinatorModel
from fedgrove_shared.study.definition import Study
from fedgrove_shared.variables import WORDING_KEYS, Binary, Number

ANY_SCORE = Number(type="number", range=(-1e9, 1e9))


@dataclass(frozen=True)
class UnderValidation:
    """Both sides know this much of the model under validation."""

    study: Study
    nuisance: Mapping[str, Floats]
    against: str | None
    """This names the feature of `study` that holds a published score."""


def freeze(model: CoordinatorModel, against: str | None) -> ValidationTarget:
    return ValidationTarget(model=base64.b64encode(model.to_bytes()).decode(), against=against)


def thaw(frozen: ValidationTarget | None) -> CoordinatorModel:
    try:
        return CoordinatorModel.from_bytes(base64.b64decode(frozen.model if frozen else ""))
    except ValueError:
        raise UserError(
            "The plan is to validate a model, and holds none that can be read."
        ) from None


def _with_score(study: Study, against: str | None) -> Study:
    """Return the study with that column among its features, so that it is read like one."""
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
    """Return the study under which a model is validated. It keeps the model's method."""
    study = _with_score((given or trained).model_copy(update={"model": trained.model}), against)
    require_testable(trained, study, against)
    return study


def require_testable(trained: Study, study: Study, against: str | None) -> None:
    """A study for validation may differ in all but the model's features and outcomes."""
    free = {"missing", "range", *WORDING_KEYS}
    for name, feature in trained.features.items():
        declared = study.features.get(name)
        if not declared or declared.model_dump(exclude=free) != feature.model_dump(exclude=free):
            raise UserError(
                f"[features] {name} must be declared as it was when the model was made."
            )
    theirs, ours = (
        [(name, outcome.model_dump(exclude=free - {"range"})) for name, outcome in outcomes.items()]
        for outcomes in (trained.outcomes, study.outcomes)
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
