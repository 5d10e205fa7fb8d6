"""The coordinator's fitted model, and the last round, which hands it to the sites."""

from collections.abc import Mapping
from functools import cached_property

from fedgrove_shared.arrays import Floats, Shapes
from fedgrove_shared.estimation.tally import Scored
from fedgrove_shared.features.description import Description
from fedgrove_shared.features.design import design_encoder
from fedgrove_shared.features.encoder import Encoder
from fedgrove_shared.metrics.intervals import Estimate
from fedgrove_shared.model.calibration import Calibration
from fedgrove_shared.privacy.statistic import Statistic
from fedgrove_shared.protocol.messages import Request
from fedgrove_shared.protocol.plan import Plan
from fedgrove_shared.protocol.well_formed import Shaped
from fedgrove_shared.schema import Packed, added_key
from fedgrove_shared.stages.calibrate.messages import nuisance_of
from fedgrove_shared.stages.leaf import ALONE_CURVES
from fedgrove_shared.study.definition import Study
from fedgrove_shared.study.dimensions import Dimensions

MODEL_FILE = "model.json"


class CoordinatorModel(Shaped):
    """All that a site needs to fit its own model, whether or not it took part. It has no leaf."""

    study: Study
    environments: tuple[str, ...]
    """The environments that have a node, in order."""
    description: Description
    parameters: Packed
    calibration: Calibration
    scores: dict[str, Estimate | None] = added_key({})
    """Each measure's score in the whole study, such as its AUC, as the run released it and to two
    decimals. It is null where there were too few people. It enters no sum."""

    def shapes(self, sizes: Dimensions) -> Shapes:
        return self.calibration.shapes(sizes)

    @cached_property
    def alone_encoder(self) -> Encoder:
        """Return the columns of the model that a site could train alone, to compare with this."""
        return design_encoder(self.study, self.description, curves=ALONE_CURVES)

    def nuisance(self, at_site: Mapping[str, Scored] | None = None) -> dict[str, Floats]:
        return nuisance_of(self.study, self.description, self.calibration, at_site)


class Finish(Request):
    kind = "finish"
    purpose = "Receive the finished model. The reply says only that it arrived."

    model: CoordinatorModel

    def shapes(self, sizes: Dimensions) -> Shapes:
        return self.model.shapes(sizes)

    def statistics(self, plan: Plan) -> dict[str, Statistic]:
        return {}


class Close(Request):
    """It stands in for `Finish` in a run that makes no model."""

    kind = Finish.kind
    purpose = "Hear that the run is over. The reply says only that."

    def statistics(self, plan: Plan) -> dict[str, Statistic]:
        return {}
