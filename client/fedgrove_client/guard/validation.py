"""What a request may hold. A refusal here depends on the request alone, never on a row."""

from collections.abc import Callable, Iterator

import numpy as np

from fedgrove_shared.arrays import Floats
from fedgrove_shared.limits import MAX_WORDS
from fedgrove_shared.privacy.mechanism import shares_of
from fedgrove_shared.privacy.statistic import Statistic
from fedgrove_shared.protocol.codes import Code, RefusalError
from fedgrove_shared.protocol.messages import Envelope, Request
from fedgrove_shared.protocol.plan import Plan
from fedgrove_shared.protocol.well_formed import checked_arrays
from fedgrove_shared.workflows import workflow_of

MAX_MAGNITUDE = 1e9
"""This limits a bound, its inverse, and a share's inverse. It keeps the noise within 64 bits."""
MAX_ENTRY = 1e15
"""No number in a request's arrays may be larger. There is room for times in milliseconds."""
MISFITS = (ValueError, LookupError, TypeError, ArithmeticError)
"""Arrays of the wrong shape, and positions out of range, raise these."""

Validator = Callable[[Envelope, Request, Plan], dict[str, Statistic]]


def misfit(error: Exception) -> RefusalError:
    detail = f"the request holds parts that do not fit together ({error})"
    return RefusalError(Code.UNDECLARED_REQUEST, detail)


def validate_request(envelope: Envelope, request: Request, plan: Plan) -> dict[str, Statistic]:
    """Return the statistics that a request asks for, or refuse it."""
    try:
        arrays = checked_arrays(request, plan.dimensions, workflow_of(plan).parameters)
        statistics = envelope.statistics(request, plan)
        problem = next(_problems(envelope, arrays, statistics, plan), None)
    except MISFITS as error:
        raise misfit(error) from error
    if problem:
        raise RefusalError(Code.UNDECLARED_REQUEST, f"the request holds {problem}")
    return statistics


def _problems(
    envelope: Envelope, arrays: list[Floats], statistics: dict[str, Statistic], plan: Plan
) -> Iterator[str]:
    if plan.words(statistics.values()) > MAX_WORDS:
        yield f"more than {MAX_WORDS:,} sums"
    if statistics and not set(envelope.absent) <= set(plan.sites):
        yield "the name of a site that is not in the plan"
    if statistics and len(plan.members(envelope.absent)) < plan.min_members:
        yield f"a sum over fewer sites than the quorum of {plan.min_members}"
    if not plan.study.report.by_site and any(
        asked.scope == "site" for asked in statistics.values()
    ):
        yield "a sum for each site, and the approved study does not set `by_site`"
    if envelope.sample < 1 and not plan.epsilon:
        yield "a sample, whose exact sums could single people out"
    if not (statistics and plan.epsilon):
        return
    if not all(np.abs(array).max(initial=0) <= MAX_ENTRY for array in arrays):
        yield "a number that is absurdly large"
    for name, share in shares_of(statistics, envelope.share).items():
        if not 1 / MAX_MAGNITUDE <= statistics[name].bound <= MAX_MAGNITUDE:
            yield f"a sum, {name}, with no usable bound for one person"
        if not 1 / MAX_MAGNITUDE <= share <= envelope.share * (1 + 1e-15):
            yield f"a sum, {name}, with no usable share of the budget"
