"""The run that measures a frozen model's performance on the sites' records."""

from collections.abc import Iterator
from functools import cached_property, partial
from typing import Any

from fedgrove_shared.errors import UserError
from fedgrove_shared.methods import method_named
from fedgrove_shared.protocol.plan import Plan
from fedgrove_shared.protocol.well_formed import checked_arrays
from fedgrove_shared.stages.stage import ResultName, Stage
from fedgrove_shared.stages.validate import coordinator as validate
from fedgrove_shared.stages.validate import site as validate_site
from fedgrove_shared.stages.validate.frozen_model import UnderValidation, require_testable, thaw
from fedgrove_shared.study.dimensions import Dimensions
from fedgrove_shared.workflows.workflow import CLOSE, Workflow

VALIDATION = ResultName[validate.Validation]("validation")


class ValidateModel(Workflow):
    name = "validate"
    writer = "fedgrove_server.run_files:write_validation_run"
    shown_by_site = "the shared model's performance"

    def __init__(self, plan: Plan) -> None:
        super().__init__(plan)
        self.model = thaw(plan.frozen)
        self.against = plan.frozen.against if plan.frozen else None
        trained = self.model.study
        require_testable(trained, plan.study, self.against)
        if trained.model.method != plan.study.model.method:
            raise UserError("The plan's study names another method than that of its model.")
        self._method = method_named(trained.model.method).site
        sizes = Dimensions(trained, len(self.model.environments))
        try:
            checked_arrays(self.model, sizes, self._method.parameters)
        except (ValueError, LookupError) as error:
            raise UserError(f"The plan's model is damaged: {error}.") from None

    @cached_property
    def stages(self) -> tuple[Stage[Any], ...]:
        tested = UnderValidation(self.plan.study, self.model.nuisance(), self.against)
        predictor = partial(validate_site.shared_predictor, self._method, self.model)
        trained = self.model.study
        description = self.model.description
        validation = Stage(
            VALIDATION,
            validate_site.handlers(tested, predictor),
            lambda federation, _: validate.run(tested, trained, description, federation),
        )
        return validation, CLOSE

    def purpose(self) -> Iterator[str]:
        from fedgrove_shared.protocol.enrolment import fingerprint  # certificates are slow to load

        trained = self.model.study
        yield "To validate a frozen model on this site's records. Nothing is fitted to them."
        yield f'It is part of the plan: {trained.model.method}, from the study "{trained.name}".'
        if frozen := self.plan.frozen:
            yield f"Its fingerprint: {fingerprint(frozen.model.encode())}"
        if self.against:
            yield f"It is compared with the score in {self.against}."
