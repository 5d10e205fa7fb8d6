"""The requests that a site answers for a study: those of every run, and those of its method."""

from fedgrove_client import calibrating, counting, evaluating
from fedgrove_shared.calibration import Calibrate
from fedgrove_shared.coordinator_model import Done, Finish
from fedgrove_shared.description import Census, Histograms
from fedgrove_shared.evaluation import Evaluate
from fedgrove_shared.method import Handlers
from fedgrove_shared.methods import method_named
from fedgrove_shared.study import Study


def handlers_for(study: Study) -> Handlers:
    """In the order in which a run asks them."""
    return {
        Census: counting.census,
        Histograms: counting.histograms,
        **method_named(study.model.method).site.handlers,
        Calibrate: calibrating.calibrate,
        Evaluate: evaluating.evaluate,
        Finish: lambda request, data: Done(),
    }
