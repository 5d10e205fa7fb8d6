"""The shared model's specification: at a site in no environment, and what each environment adds."""

from fedgrove_shared.methods import method_named
from fedgrove_shared.reporting.specification import Environment, Specification, specification_of
from fedgrove_shared.stages.deliver.messages import CoordinatorModel


def public_specification(model: CoordinatorModel) -> Specification:
    method = method_named(model.study.model.method).site
    line = model.calibration.public_line
    parameters = model.parameters.unpack(method.parameters)
    environments = [
        Environment(name, method.public(parameters, place), line(place))
        for place, name in enumerate(model.environments)
    ]
    scorer = method.public(parameters, None)
    return specification_of(model.study, scorer, line(None), model.nuisance(), environments)
