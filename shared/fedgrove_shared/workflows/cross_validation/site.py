"""The site's answers in cross-validation. It adds nothing to the fit that leaves it out."""

from dataclasses import replace
from functools import partial

import numpy as np

from fedgrove_shared.methods import method_named
from fedgrove_shared.privacy.contribution import Unbounded
from fedgrove_shared.privacy.statistic import Statistic, Total
from fedgrove_shared.protocol.plan import Plan
from fedgrove_shared.stages.evaluate.messages import Evaluate
from fedgrove_shared.stages.evaluate.site import Predictions, measured
from fedgrove_shared.stages.site_data import SiteData
from fedgrove_shared.stages.stage import Contributions, Handlers
from fedgrove_shared.workflows.cross_validation.messages import (
    Enclosed,
    EvaluateLeftOut,
    Refit,
    development_handlers,
)


def handlers(plan: Plan) -> Handlers:
    return {Refit: partial(refit, plan), EvaluateLeftOut: partial(evaluate_left_out, plan)}


def refit(plan: Plan, request: Refit, data: SiteData) -> Contributions:
    """Answer each fold's request as the site would in a run without that fold."""
    inner_handlers = development_handlers(plan)
    for fold in request.folds:
        smaller, enclosed, statistics = fold.opened(plan, inner_handlers)
        summed = {name for name in statistics if fold.name_of(name) in data.summed}
        if len(summed) == len(statistics):
            continue
        if data.site in fold.left_out:
            for name, statistic in statistics.items():
                yield fold.name_of(name), _nothing(statistic)
            continue
        in_fold = replace(
            data,
            environment=smaller.environment_of(data.site),
            has_environments=bool(smaller.environments),
            kept=_kept_in(fold, data),
            summed=summed,
        )
        for name, contribution in inner_handlers[type(enclosed)](enclosed, in_fold):
            yield fold.name_of(name), contribution
            # The gate has now stored the total, if it is a kept one.
            in_fold.kept.update(_kept_in(fold, data))


def _kept_in(fold: Enclosed, data: SiteData) -> dict[str, Total]:
    """Return the site's kept totals for one fold, under the names that its handlers know."""
    suffix = fold.name_of("")
    return {
        name.removesuffix(suffix): total
        for name, total in data.kept.items()
        if name.endswith(suffix)
    }


def evaluate_left_out(plan: Plan, request: EvaluateLeftOut, data: SiteData) -> Contributions:
    """Score the site as a new one: by its environment's model, if the other sites have one."""
    fold = next((fold for fold in request.folds if data.site in fold.left_out), None)
    if fold is None:  # its refit gave no model
        yield "sites", _nothing(request.statistics(plan)["sites"])
        return
    smaller, enclosed, _ = fold.opened(plan, [Evaluate])
    assert isinstance(enclosed, Evaluate)
    method = method_named(plan.study.model.method).site
    environment = smaller.environment_of(data.site)
    scorer = method.public(enclosed.parameters.unpack(method.parameters), environment)
    linear = enclosed.calibration.linear(scorer.scores(data.labelled.values), environment)
    predictions = Predictions(data.study, data.labelled, linear, enclosed.layout.nuisance)
    yield from measured(predictions, enclosed.layout)


def _nothing(statistic: Statistic) -> Unbounded:
    return Unbounded(np.zeros(statistic.shape))
