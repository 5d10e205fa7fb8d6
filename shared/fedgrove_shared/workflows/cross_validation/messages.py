"""The rounds of cross-validation. Each encloses one ordinary request for each fold."""

import base64
from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple, Self

from pydantic import Field

from fedgrove_shared.limits import MAX_REFITS, MAX_SITES
from fedgrove_shared.methods import method_named
from fedgrove_shared.privacy.statistic import Statistic
from fedgrove_shared.protocol.messages import Request
from fedgrove_shared.protocol.plan import Plan
from fedgrove_shared.protocol.well_formed import checked_arrays
from fedgrove_shared.schema import Schema
from fedgrove_shared.stages.calibrate import site as calibrate_site
from fedgrove_shared.stages.describe import site as describe_site
from fedgrove_shared.stages.evaluate.messages import Evaluate
from fedgrove_shared.stages.stage import Handlers
from fedgrove_shared.workflows.cross_validation.folds import plan_without


def development_handlers(plan: Plan) -> Handlers:
    """Return the handlers of every request by which the plan's model is developed."""
    method = method_named(plan.study.model.method).site
    return {**describe_site.HANDLERS, **method.handlers, **calibrate_site.handlers(method)}


class Opened(NamedTuple):
    plan: Plan
    """This is the plan of the sites that the model is fitted to."""
    request: Request
    statistics: dict[str, Statistic]


class Enclosed(Schema):
    """This is a request of the run that some sites would have had without the others."""

    left_out: tuple[str, ...] = Field(min_length=1, max_length=MAX_SITES)
    kind: str
    content: str
    """This is the request, in base 64. Its arrays have the shapes of the smaller plan, so they are
    checked when it is opened, and not with the request that encloses it."""

    @classmethod
    def of(cls, left_out: tuple[str, ...], request: Request) -> Self:
        content = base64.b64encode(request.to_bytes()).decode()
        return cls(left_out=left_out, kind=request.kind, content=content)

    def opened(self, plan: Plan, allowed: Iterable[type[Request]]) -> Opened:
        """Raise `ValueError` or `LookupError` unless it is well formed, and of an allowed type."""
        request_type = {each.kind: each for each in allowed}[self.kind]
        key = plan.id, request_type
        if key not in self._opened:
            smaller = plan_without(plan, self.left_out)
            request = request_type.from_bytes(base64.b64decode(self.content, validate=True))
            parameters = method_named(plan.study.model.method).site.parameters
            checked_arrays(request, smaller.dimensions, parameters)
            self._opened[key] = Opened(smaller, request, request.statistics(smaller))
        return self._opened[key]

    @cached_property
    def _opened(self) -> dict[tuple[str, type[Request]], Opened]:
        """It is needed for each block of rows, and for each site of a simulation."""
        return {}

    def name_of(self, statistic: str) -> str:
        """Return the name of one of its sums among those of every fold."""
        return f"{statistic} without {self.left_out[0]!r}"


class Refit(Request):
    kind = "refit"
    purpose = (
        "Fit the model again without each site in turn, to see how it does at a new one. Each "
        "request is one of those above, summed over the other sites."
    )

    folds: tuple[Enclosed, ...] = Field(min_length=1, max_length=MAX_REFITS)

    def statistics(self, plan: Plan) -> dict[str, Statistic]:
        if len({fold.left_out[0] for fold in self.folds}) < len(self.folds):
            raise ValueError("two folds leave out the same site")
        statistics = {}
        for fold in self.folds:
            first, *others = fold.left_out
            without = f"{first} and {len(others)} more" if others else first
            for name, asked in fold.opened(plan, development_handlers(plan)).statistics.items():
                what = f"{asked.what}, for the fit without {without}"
                statistics[fold.name_of(name)] = replace(asked, what=what)
        return statistics


class EvaluateLeftOut(Request):
    """Every enclosed request has the same bins, and asks only for the sums by site."""

    kind = "evaluate-left-out"
    purpose = "Measure, at each site, the model that was fitted without it."

    folds: tuple[Enclosed, ...] = Field(min_length=1, max_length=MAX_REFITS)

    def statistics(self, plan: Plan) -> dict[str, Statistic]:
        first, *others = (fold.opened(plan, [Evaluate]).statistics for fold in self.folds)
        if set(first) != {"sites"} or any(other != first for other in others):
            raise ValueError("the folds do not all ask for the same sums by site")
        return first
