"""The kinds of run. Adding one takes a function that lists its stages, and an entry here."""

from collections.abc import Callable
from functools import partial

from fedgrove_shared.errors import UserError
from fedgrove_shared.features.description import Description
from fedgrove_shared.memo import reusing_last
from fedgrove_shared.methods import METHODS, method_named, settings_of
from fedgrove_shared.protocol.plan import Plan
from fedgrove_shared.protocol.well_formed import checked_arrays
from fedgrove_shared.stages.calibrate import coordinator as calibrate
from fedgrove_shared.stages.calibrate import site as calibrate_site
from fedgrove_shared.stages.deliver import coordinator as deliver
from fedgrove_shared.stages.deliver import site as deliver_site
from fedgrove_shared.stages.describe import coordinator as describe
from fedgrove_shared.stages.describe import site as describe_site
from fedgrove_shared.stages.evaluate import coordinator as evaluate
from fedgrove_shared.stages.evaluate import site as evaluate_site
from fedgrove_shared.stages.stage import Stage, Workflow
from fedgrove_shared.stages.tabulate import coordinator as tabulate_coordinator
from fedgrove_shared.stages.tabulate import site as tabulate_site
from fedgrove_shared.stages.validate import coordinator as validate_coordinator
from fedgrove_shared.stages.validate import site as validate_site
from fedgrove_shared.stages.validate.subject import Subject, require_testable, thaw
from fedgrove_shared.study.definition import Study
from fedgrove_shared.study.dimensions import Dimensions


def require_fittable(study: Study) -> None:
    """Before any round."""
    name = study.model.method
    for outcome, family in study.outcomes.items():
        if family.type not in method_named(name).outcome_types:
            able = [
                other for other, method in METHODS.items() if family.type in method.outcome_types
            ]
            raise UserError(
                f"The method {name!r} cannot fit {outcome!r}, which is of type {family.type!r}. "
                f"Choose from: {', '.join(able)}."
            )


def train(plan: Plan) -> Workflow:
    require_fittable(plan.study)
    method, settings = method_named(plan.study.model.method), settings_of(plan.study)
    return Workflow(
        (
            Stage(describe_site.HANDLERS, describe.run),
            Stage(
                method.site.handlers,
                lambda federation, found: method.fit(federation, found[Description], settings),
            ),
            Stage(calibrate_site.handlers(method.site), calibrate.run),
            Stage(evaluate_site.handlers(method.site), evaluate.run),
            Stage(deliver_site.HANDLERS, deliver.run),
        ),
        method.site.parameters,
    )


_CLOSE = Stage(deliver_site.CLOSING_HANDLERS, deliver.close)


def describe_population(plan: Plan) -> Workflow:
    return Workflow((Stage(tabulate_site.HANDLERS, tabulate_coordinator.run), _CLOSE))


def validate(plan: Plan) -> Workflow:
    model, against = thaw(plan.frozen), plan.frozen.against if plan.frozen else None
    require_testable(model.study, plan.study, against)
    if model.study.model.method != plan.study.model.method:
        raise UserError("The plan's study names another method than that of its model.")
    method = method_named(model.study.model.method).site
    try:
        checked_arrays(model, Dimensions(model.study, len(model.environments)), method.parameters)
    except (ValueError, LookupError) as error:
        raise UserError(f"The plan's model is damaged: {error}.") from None
    subject = Subject(plan.study, model.nuisance(), against)
    handlers = validate_site.handlers(
        subject, partial(validate_site.shared_predictor, method, model)
    )
    return Workflow((Stage(handlers, partial(validate_coordinator.run, subject)), _CLOSE))


WORKFLOWS: dict[str, Callable[[Plan], Workflow]] = {
    "train": train,
    "describe": describe_population,
    "validate": validate,
}


def needs_exact_sums(study: Study, workflow: str) -> bool:
    return workflow != "describe" and not method_named(study.model.method).private


def sums_over_people(plan: Plan) -> bool:
    """With noise, every sum must be one. A site can then answer a block of people at a time."""
    training = plan.workflow == "train" and not plan.epsilon
    return not training or method_named(plan.study.model.method).site.exact_sums_over_people


@reusing_last
def workflow_of(plan: Plan) -> Workflow:
    return WORKFLOWS[plan.workflow](plan)
