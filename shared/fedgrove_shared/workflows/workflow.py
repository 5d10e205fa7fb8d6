"""What a kind of run provides: its stages, the words that an operator approves, and its writer."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, ClassVar

from fedgrove_shared.methods import method_named
from fedgrove_shared.protocol.messages import Federation
from fedgrove_shared.protocol.plan import Plan, WorkflowName
from fedgrove_shared.protocol.well_formed import Shaped
from fedgrove_shared.stages.deliver import coordinator as deliver
from fedgrove_shared.stages.deliver import site as deliver_site
from fedgrove_shared.stages.stage import Handlers, ResultName, Results, Stage
from fedgrove_shared.study.definition import Study

CLOSE = Stage(
    ResultName[None]("closed"),
    deliver_site.CLOSING_HANDLERS,
    lambda federation, _: deliver.close(federation),
)
"""This is the last stage of a run that delivers no model."""


class Workflow(ABC):
    """One plan's run. Both the coordinator and every site build it from the plan alone."""

    name: ClassVar[WorkflowName]
    writer: ClassVar[str]
    """This names the function that writes the coordinator's files, as `module:attribute`. It is
    the coordinator's own code, which a site never imports."""
    shown_by_site: ClassVar[str]
    """These words say what the coordinator sees of each site under `by_site`."""
    fits_model: ClassVar[bool] = False
    """A run that fits a model delivers it."""
    sums_gradients: ClassVar[bool] = False
    """If so, the exact sums of a site with few people would come close to being its records."""

    def __init__(self, plan: Plan) -> None:
        self.plan = plan

    @property
    @abstractmethod
    def stages(self) -> tuple[Stage[Any], ...]:
        """Return the stages in order, each with its part of the budget."""

    @abstractmethod
    def purpose(self) -> Iterator[str]:
        """Yield the sentences that tell an operator what the run is for."""

    @classmethod
    def needs_exact_sums(cls, study: Study) -> bool:
        """Say whether one person's terms have no bound, so that noise could not protect them."""
        return not method_named(study.model.method).private

    @property
    def parameters(self) -> type[Shaped] | None:
        """Return the type of the model that the requests hold packed, if any of them do."""
        return None

    @property
    def sums_over_people(self) -> bool:
        """Say whether every sum is over people, so that a site can answer a block at a time."""
        return True

    @property
    def further_exact_rounds(self) -> int:
        """Return how many rounds beyond `MAX_ROUNDS` the run may take with exact sums."""
        return 0

    @property
    def handlers(self) -> Handlers:
        """Return all that a site answers in this run, in the order in which it is asked."""
        return {kind: answer for stage in self.stages for kind, answer in stage.handlers.items()}

    def run(self, federation: Federation) -> Results:
        results = Results()
        for stage in self.stages:
            results[stage.gives] = stage.run(federation, results)
        return results
