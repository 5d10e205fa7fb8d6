"""The run that describes the study population, for Table 1."""

from collections.abc import Iterator
from typing import Any

from fedgrove_shared.stages.stage import ResultName, Stage
from fedgrove_shared.stages.tabulate import coordinator as tabulate
from fedgrove_shared.stages.tabulate import site as tabulate_site
from fedgrove_shared.study.definition import Study
from fedgrove_shared.workflows.workflow import CLOSE, Workflow

TABLE_1 = ResultName[tabulate.Table1]("table 1")


class Describe(Workflow):
    name = "describe"
    writer = "fedgrove_server.run_files:write_description"
    shown_by_site = "its Table 1"

    @property
    def stages(self) -> tuple[Stage[Any], ...]:
        table = Stage(
            TABLE_1, tabulate_site.HANDLERS, lambda federation, _: tabulate.run(federation)
        )
        return table, CLOSE

    def purpose(self) -> Iterator[str]:
        yield "To describe the study population, for Table 1. No model is trained."

    @classmethod
    def needs_exact_sums(cls, study: Study) -> bool:
        return False
