"""The run that trains a model: describe, fit, calibrate, evaluate and deliver."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

from fedgrove_shared.errors import UserError
from fedgrove_shared.features.description import Description
from fedgrove_shared.limits import MAX_ROUNDS
from fedgrove_shared.methods import METHODS, method_named, settings_of
from fedgrove_shared.metrics.meta_analysis import MIN_STUDIES
from fedgrove_shared.model.calibration import Calibration
from fedgrove_shared.protocol.messages import Federation
from fedgrove_shared.protocol.plan import Plan
from fedgrove_shared.protocol.well_formed import Shaped
from fedgrove_shared.stages.calibrate import coordinator as calibrate
from fedgrove_shared.stages.calibrate import site as calibrate_site
from fedgrove_shared.stages.deliver import coordinator as deliver
from fedgrove_shared.stages.deliver import site as deliver_site
from fedgrove_shared.stages.deliver.messages import CoordinatorModel
from fedgrove_shared.stages.describe import coordinator as describe
from fedgrove_shared.stages.describe import site as describe_site
from fedgrove_shared.stages.evaluate import coordinator as evaluate
from fedgrove_shared.stages.evaluate import site as evaluate_site
from fedgrove_shared.stages.method import Allowance, Fit
from fedgrove_shared.stages.stage import ResultName, Results, Stage
from fedgrove_shared.study.definition import Study
from fedgrove_shared.study.size import fewest_for_exact_sums
from fedgrove_shared.workflows.cross_validation import coordinator as cross_validation
from fedgrove_shared.workflows.cross_validation import site as cross_validation_site
from fedgrove_shared.workflows.workflow import Workflow

DESCRIPTION = ResultName[Description]("description")
FIT = ResultName[Fit]("fit")
CALIBRATION = ResultName[Calibration]("calibration")
EVALUATION = ResultName[evaluate.Evaluation]("evaluation")
CROSS_VALIDATION = ResultName[cross_validation.CrossValidation | None]("cross-validation")
MODEL = ResultName[CoordinatorModel]("model")

ROUNDS_WITH_NOISE = 8
ROUNDS_WITH_EXACT_SUMS = 12
"""These are for the whole run. The fit is allowed those that the other stages leave."""
CLOSING_ROUNDS = 3
"""Calibration, evaluation and delivery take one each."""
CALIBRATION_PART = 0.6
"""Calibration gets this part of the budget that the fit leaves, and evaluation has the rest."""


class Train(Workflow):
    name = "train"
    writer = "fedgrove_server.run_files:write_training"
    shown_by_site = "the shared model's performance"
    fits_model = True
    sums_gradients = True

    def __init__(self, plan: Plan) -> None:
        super().__init__(plan)
        _require_fittable(plan.study)
        self._method = method_named(plan.study.model.method)
        self._settings = settings_of(plan.study)
        self._site_part = self._method.site

    @cached_property
    def stages(self) -> tuple[Stage[Any], ...]:
        return (
            Stage(DESCRIPTION, describe_site.HANDLERS, self._describe),
            Stage(FIT, self._site_part.handlers, self._fit),
            Stage(CALIBRATION, calibrate_site.handlers(self._site_part), self._calibrate),
            Stage(EVALUATION, evaluate_site.handlers(self._site_part), self._evaluate),
            Stage(
                CROSS_VALIDATION,
                cross_validation_site.handlers(self.plan) if self.cross_validates else {},
                self._cross_validate,
            ),
            Stage(MODEL, deliver_site.HANDLERS, self._deliver),
        )

    def purpose(self) -> Iterator[str]:
        yield "To train a model, which this site then receives."
        if self.cross_validates:
            fewest = fewest_for_exact_sums(self.plan.study)
            yield (
                "With exact sums and by_site, the model is also fitted without each site in turn, "
                "and tested there. By subtraction, the coordinator's checkpoints then hold this "
                f"site's own sums for the model. A site with under {fewest} people with an outcome "
                "is left out only together with others."
            )

    @property
    def cross_validates(self) -> bool:
        """Say whether the run also tests each site under a model that was fitted without it."""
        plan = self.plan
        shows_exact_sums_by_site = plan.study.report.by_site and not plan.epsilon
        has_enough_sites = len(plan.sites) >= MIN_STUDIES
        return shows_exact_sums_by_site and has_enough_sites and self._method.is_cross_validated

    @property
    def parameters(self) -> type[Shaped]:
        return self._site_part.parameters

    @property
    def sums_over_people(self) -> bool:
        return bool(self.plan.epsilon) or self._site_part.exact_sums_over_people

    @property
    def further_exact_rounds(self) -> int:
        for_the_model = self._method.further_exact_rounds(self._settings)
        return for_the_model + (self._rounds_for_refits if self.cross_validates else 0)

    @property
    def _rounds_for_refits(self) -> int:
        """The refits share their rounds, so together they need no more than the model does."""
        return MAX_ROUNDS + self._method.further_exact_rounds(self._settings)

    def allowance(self, federation: Federation) -> Allowance:
        """Return the budget and the rounds that the fit may use, once the opening is done."""
        rounds = ROUNDS_WITH_NOISE if self.plan.epsilon else ROUNDS_WITH_EXACT_SUMS
        return Allowance(
            part=self._method.budget_part(self.plan.study),
            rounds=rounds - federation.rounds - CLOSING_ROUNDS,
        )

    def _describe(self, federation: Federation, results: Results) -> Description:
        return describe.run(federation)

    def _fit(self, federation: Federation, results: Results) -> Fit:
        allowance = self.allowance(federation)
        return self._method.fit(federation, results[DESCRIPTION], self._settings, allowance)

    def _calibrate(self, federation: Federation, results: Results) -> Calibration:
        return calibrate.run(federation, results[DESCRIPTION], results[FIT], CALIBRATION_PART)

    def _evaluate(self, federation: Federation, results: Results) -> evaluate.Evaluation:
        return evaluate.run(federation, results[DESCRIPTION], results[FIT], results[CALIBRATION])

    def _cross_validate(
        self, federation: Federation, results: Results
    ) -> cross_validation.CrossValidation | None:
        if not self.cross_validates:
            return None
        evaluation = results[EVALUATION]
        return cross_validation.run(federation, evaluation, self._develop, self._rounds_for_refits)

    def _develop(self, federation: Federation) -> cross_validation.Developed:
        """Take some of the sites through the stages that make a model."""
        results = Results()
        results[DESCRIPTION] = self._describe(federation, results)
        results[FIT] = self._fit(federation, results)
        calibration = self._calibrate(federation, results)
        return cross_validation.Developed(results[DESCRIPTION], results[FIT], calibration)

    def _deliver(self, federation: Federation, results: Results) -> CoordinatorModel:
        return deliver.run(
            federation,
            results[DESCRIPTION],
            results[FIT],
            results[CALIBRATION],
            results[EVALUATION].tasks,
        )


def _require_fittable(study: Study) -> None:
    """Refuse, before any round, an outcome of a type that the study's method cannot fit."""
    name = study.model.method
    for outcome, family in study.outcomes.items():
        if family.type not in method_named(name).outcome_types:
            raise UserError(
                f"The method {name!r} cannot fit {outcome!r}, which is of type {family.type!r}. "
                + _other_methods(study)
            )


def _other_methods(study: Study) -> str:
    """Return a sentence that names the methods which take all of the study's outcomes."""
    types = {family.type for family in study.outcomes.values()}
    able = [
        name
        for name, method in METHODS.items()
        if types <= set(method.outcome_types) and (method.private or not study.privacy.noise)
    ]
    split = ", or give each type of outcome a study of its own" if len(types) > 1 else ""
    return f"Choose from: {', '.join(able)}{split}."
