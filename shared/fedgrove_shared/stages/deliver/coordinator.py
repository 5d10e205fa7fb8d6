"""Handing the finished model to the sites. It costs no budget."""

from fedgrove_shared.disclosure.description import for_delivery
from fedgrove_shared.features.description import Description
from fedgrove_shared.model.calibration import Calibration
from fedgrove_shared.protocol.messages import Federation
from fedgrove_shared.stages.deliver.messages import Close, CoordinatorModel, Finish
from fedgrove_shared.stages.method import Fit


def run(
    federation: Federation, description: Description, fit: Fit, calibration: Calibration
) -> CoordinatorModel:
    model = CoordinatorModel(
        study=federation.plan.study,
        environments=tuple(federation.plan.environments),
        description=description if federation.plan.epsilon else for_delivery(description),
        parameters=fit.parameters.pack(),
        calibration=calibration,
    )
    federation.ask(Finish(model=model), 0)
    return model


def close(federation: Federation) -> None:
    federation.ask(Close(), 0)
