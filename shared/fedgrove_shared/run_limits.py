"""How long a run may be, and with exact sums, how large its model may be."""

from fedgrove_shared.limits import MAX_ROUNDS, MIN_COUNT, ROWS_PER_TERM
from fedgrove_shared.protocol.plan import Plan
from fedgrove_shared.study.definition import Study
from fedgrove_shared.variables import Number
from fedgrove_shared.workflows import workflow_of


def most_rounds(plan: Plan) -> int:
    """Return the most requests for sums that a site answers in the run.

    Each site that may be lost repeats one round of a run with noise, and all of an exact run.
    """
    losses = len(plan.sites) - plan.min_members
    if plan.epsilon:
        return MAX_ROUNDS + losses
    return (MAX_ROUNDS + workflow_of(plan).further_exact_rounds) * (1 + losses)


def declared_terms(study: Study) -> int:
    """Count 1 for the intercept, for each number, and for each level but a feature's first."""
    return 1 + sum(
        1 if isinstance(feature, Number) else len(feature.levels) - 1
        for feature in study.features.values()
    )


def fewest_for_exact_sums(study: Study) -> int:
    """Return the fewest people with an outcome.

    Among fewer, a model's exact sums come close to being the records.

    The ratio is that of DataSHIELD's `nfilter.glm`.
    """
    return max(ROWS_PER_TERM * declared_terms(study), MIN_COUNT)
