"""Handing the finished model to the sites. It costs no budget."""

from collections.abc import Sequence

from fedgrove_shared.disclosure.description import for_delivery
from fedgrove_shared.features.description import Description
from fedgrove_shared.metrics.intervals import Estimate
from fedgrove_shared.metrics.performance import Performance
from fedgrove_shared.model.calibration import Calibration
from fedgrove_shared.protocol.messages import Federation
from fedgrove_shared.stages.deliver.messages import Close, CoordinatorModel, Finish
from fedgrove_shared.stages.method import Fit


def run(
    federation: Federation,
    description: Description,
    fit: Fit,
    calibration: Calibration,
    performances: Sequence[Performance],
) -> CoordinatorModel:
    model = CoordinatorModel(
        study=federation.plan.study,
        environments=tuple(federation.plan.environments),
        description=description if federation.plan.epsilon else for_delivery(description),
        parameters=fit.parameters.pack(),
        calibration=calibration,
        scores={task.measure.name: _as_printed(task.score) for task in performances},
    )
    federation.ask(Finish(model=model), 0)
    return model


def close(federation: Federation) -> None:
    federation.ask(Close(), 0)


def _as_printed(score: Estimate | None) -> Estimate | None:
    """Round the score as a report does. With exact sums, all its digits could give away counts."""
    return score and Estimate(**{end: round(value, 2) for end, value in score})
