"""How long a run may be."""

from fedgrove_shared.limits import MAX_ROUNDS
from fedgrove_shared.protocol.plan import Plan
from fedgrove_shared.workflows import workflow_of


def most_rounds(plan: Plan) -> int:
    """Return the most requests for sums that a site answers in the run.

    Each site that may be lost repeats one round of a run with noise, and all of an exact run.
    """
    losses = len(plan.sites) - plan.min_members
    if plan.epsilon:
        return MAX_ROUNDS + losses
    return (MAX_ROUNDS + workflow_of(plan).further_exact_rounds) * (1 + losses)
