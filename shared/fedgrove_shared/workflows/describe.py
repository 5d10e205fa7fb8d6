"""The run that releases a synopsis of the study population, from which Table 1 is read."""

from collections.abc import Iterator
from typing import Any

from fedgrove_shared.stages.stage import ResultName, Stage
from fedgrove_shared.stages.synopsis import coordinator as synopsis
from fedgrove_shared.stages.synopsis import site as synopsis_site
from fedgrove_shared.study.definition import Study
from fedgrove_shared.workflows.workflow import CLOSE, Workflow

DESCRIBED = ResultName[synopsis.Described]("synopsis")


class Describe(Workflow):
    name = "describe"
    writer = "fedgrove_server.run_files:write_description"
    shown_by_site = "its Table 1"

    @property
    def stages(self) -> tuple[Stage[Any], ...]:
        measuring = Stage(
            DESCRIBED, synopsis_site.HANDLERS, lambda federation, _: synopsis.run(federation)
        )
        return measuring, CLOSE

    def purpose(self) -> Iterator[str]:
        yield "To describe the study population: each variable, and how each pair goes together."
        yield (
            "From that synopsis the coordinator can read Table 1, fit exploratory regressions and "
            "make up patients, as often as it likes and without asking this site again. No "
            "model is trained for prediction."
        )
        if crossed := self.plan.study.crossed:
            yield f"Crossed with each other variable and each outcome: {', '.join(crossed)}."

    @classmethod
    def needs_exact_sums(cls, study: Study) -> bool:
        return False
