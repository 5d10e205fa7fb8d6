"""The run that fits all of a study's analyses, in the same rounds and on one budget."""

from collections.abc import Iterator
from functools import cached_property
from typing import TYPE_CHECKING, Any

from fedgrove_shared.errors import UserError
from fedgrove_shared.limits import MAX_ROUNDS
from fedgrove_shared.protocol.messages import Federation
from fedgrove_shared.protocol.plan import Plan
from fedgrove_shared.stages.stage import ResultName, Results, Stage
from fedgrove_shared.stages.synopsis import coordinator as synopsis_stage
from fedgrove_shared.stages.synopsis import site as synopsis_site
from fedgrove_shared.study.definition import Study
from fedgrove_shared.synopsis.stored import Synopsis
from fedgrove_shared.workflows.describe import DESCRIBED
from fedgrove_shared.workflows.workflow import CLOSE, Workflow

if TYPE_CHECKING:
    from fedgrove_shared.analysis.results import Analysed

ANALYSED = ResultName["Analysed"]("analyses")
SYNOPSIS_PART = 0.15
"""A run with noise and no earlier synopsis spends this part of its budget on one."""


class Analyse(Workflow):
    """The analyses' own code is imported only when it is needed, since it is slow to load."""

    name = "analyse"
    writer = "fedgrove_server.analyse.files:write_analyses"
    shown_by_site = "its Table 1, and the effect in each analysis that has one,"
    sums_gradients = True

    def __init__(self, plan: Plan, earlier: Synopsis | None = None) -> None:
        """Only the coordinator has the `earlier` synopsis that the plan may name."""
        super().__init__(plan)
        require_analysable(plan.study)
        self._earlier = earlier

    @cached_property
    def stages(self) -> tuple[Stage[Any], ...]:
        from fedgrove_shared.analysis import exact, site

        if not self.plan.epsilon:
            return Stage(ANALYSED, site.EXACT_HANDLERS, lambda sites, _: exact.run(sites)), CLOSE
        fitting = Stage(ANALYSED, site.NOISY_HANDLERS, self._fit_with_noise)
        if self.plan.synopsis:
            return fitting, CLOSE
        measuring = Stage(
            DESCRIBED,
            synopsis_site.HANDLERS,
            lambda federation, _: synopsis_stage.run(federation, SYNOPSIS_PART),
        )
        return measuring, fitting, CLOSE

    def purpose(self) -> Iterator[str]:
        from fedgrove_shared.analysis.wording import in_words

        study = self.plan.study
        count = "one analysis" if len(study.analysis) == 1 else f"{len(study.analysis)} analyses"
        yield f"To run {count}, and make Table 1. No model is delivered for prediction."
        for number, analysis in enumerate(study.protocol, start=1):
            yield f"{number}. {analysis.name}: {' '.join(in_words(analysis, study))}"
        if self.plan.synopsis:
            yield "They start from a synopsis that an earlier run released."
        elif self.plan.epsilon:
            yield "They start from a rough synopsis, which the coordinator can also explore."

    @classmethod
    def needs_exact_sums(cls, study: Study) -> bool:
        return False

    @property
    def sums_over_people(self) -> bool:
        return bool(self.plan.epsilon)

    @property
    def further_exact_rounds(self) -> int:
        return MAX_ROUNDS

    def _fit_with_noise(self, federation: Federation, results: Results) -> "Analysed":
        from fedgrove_shared.analysis import noisy
        from fedgrove_shared.analysis.results import Analysed

        described = None if self.plan.synopsis else results[DESCRIBED]
        synopsis = described.synopsis if described else self._earlier
        if synopsis is None:
            raise UserError("The synopsis that this run starts from is missing.")
        flow = described.flow if described else ()
        table = noisy.table_by_arm(synopsis, self.plan.study)
        return Analysed(
            noisy.run(federation, synopsis), table, flow, synopsis if described else None
        )


def require_analysable(study: Study) -> None:
    if not study.analysis:
        raise UserError(
            "The study has no analysis. Add one to its file, under [[analysis]], with a `name` and "
            "a `formula`."
        )
    for analysis in study.protocol if study.privacy.noise else ():
        if analysis.declared.missing == "impute":
            raise UserError(
                f"[[analysis]] {analysis.name}: imputation needs exact sums, since each imputed "
                "value depends on the site's other people. With noise, choose "
                'missing = "complete" or "indicator".'
            )
        if omitted := sorted(analysis.variables(study) & set(study.synopsis.omit)):
            raise UserError(
                f"[[analysis]] {analysis.name}: it starts from the synopsis, so take "
                f"{omitted[0]} from `omit` in [synopsis]."
            )
