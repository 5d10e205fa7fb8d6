"""The kinds of run. Adding one takes a `Workflow`, its writer, and its name in `WorkflowName`."""

from fedgrove_shared.protocol.plan import Plan
from fedgrove_shared.workflows.analyse import Analyse
from fedgrove_shared.workflows.describe import Describe
from fedgrove_shared.workflows.train import Train
from fedgrove_shared.workflows.validate import ValidateModel
from fedgrove_shared.workflows.workflow import Workflow

WORKFLOWS: dict[str, type[Workflow]] = {
    kind.name: kind for kind in (Train, Describe, ValidateModel, Analyse)
}


def workflow_of(plan: Plan) -> Workflow:
    """Return the plan's workflow, or raise `UserError` if the plan cannot be run."""
    return WORKFLOWS[plan.workflow](plan)
