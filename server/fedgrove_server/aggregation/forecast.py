"""What can be told about a run before any site is asked."""

from collections.abc import Iterator
from typing import NoReturn

from fedgrove_shared.errors import UserError
from fedgrove_shared.limits import MAX_WORDS
from fedgrove_shared.privacy.accountant import DELTA_TEXT
from fedgrove_shared.privacy.mechanism import shares_of
from fedgrove_shared.privacy.statistic import Statistic
from fedgrove_shared.protocol.messages import Request
from fedgrove_shared.protocol.plan import Plan
from fedgrove_shared.service.text import Line
from fedgrove_shared.workflows import workflow_of


class _AskedError(Exception):
    def __init__(self, request: Request, part: float) -> None:
        self.request = request
        self.part = part


class _NoSites:
    rounds = 0
    remaining = 1.0
    absent = ()

    def __init__(self, plan: Plan) -> None:
        self.plan = plan

    def ask(self, request: Request, part: float, sample: float = 1.0) -> NoReturn:
        raise _AskedError(request, part)


def first_round(plan: Plan) -> tuple[dict[str, Statistic], float]:
    """Return the first round's statistics, and its share of the budget."""
    if plan.synopsis:  # its first round is not one of counts, and depends on that synopsis
        return {}, 0
    try:
        workflow_of(plan).run(_NoSites(plan))
    except _AskedError as asked:
        return asked.request.statistics(plan), asked.part
    return {}, 0


def require_finishable(plan: Plan) -> None:
    if (words := plan.words(first_round(plan)[0].values())) > MAX_WORDS:
        raise UserError(
            f"The first round would hold {words:,} sums, and a site sends at most {MAX_WORDS:,}. "
            "Declare fewer variables, levels or environments, or set `by_site = false`."
        )


def noise_lines(plan: Plan) -> Iterator[Line]:
    if plan.epsilon is None:
        yield (
            0,
            "Counts will be exact, with no noise and no guarantee. Each operator must accept that, "
            "with --allow-exact.",
        )
        return
    statistics, share = first_round(plan)
    cost = f"The run costs ε = {plan.epsilon:.3g} at δ = {DELTA_TEXT}."
    noise = " The noise in a count of its first round will have a standard deviation of about:"
    yield 0, cost + (noise if statistics else "")
    for name, its_share in shares_of(statistics, share).items():
        deviation = plan.mechanism.variance(statistics[name], its_share) ** 0.5
        decimals = 1 if deviation < 10 else 0
        yield 1, f"{deviation:,.{decimals}f} for {statistics[name].what}"
