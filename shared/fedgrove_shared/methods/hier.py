"""`hier-pop` without population nodes or subgroups: environments descend from the root."""

from fedgrove_shared.description import Description
from fedgrove_shared.messages import Federation
from fedgrove_shared.method import Fit
from fedgrove_shared.methods.hier_objective import Settings
from fedgrove_shared.methods.hier_pop import SITE, fit_over
from fedgrove_shared.subgroups.cells import Cells


def fit(federation: Federation, description: Description, settings: Settings) -> Fit:
    return fit_over(Cells(), federation, description, settings)


__all__ = ["SITE", "Settings", "fit"]
