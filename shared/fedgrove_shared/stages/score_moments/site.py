"""The site's answer, from any method's held-out scores."""

from collections.abc import Callable
from typing import Any

import numpy as np

from fedgrove_shared.arrays import Floats
from fedgrove_shared.privacy.contribution import column_sums
from fedgrove_shared.schema import Schema
from fedgrove_shared.stages.score_moments.messages import ScoreMoments
from fedgrove_shared.stages.site_data import SiteData
from fedgrove_shared.stages.stage import Contributions, Handlers


def moment_handlers(kind: type[Schema], held_out: Callable[[Any, SiteData], Floats]) -> Handlers:
    def answer(request: ScoreMoments, data: SiteData) -> Contributions:
        rows, weights = data.labelled, data.labelled.weights[:, None]
        scores = held_out(request.parameters.unpack(kind), data) * request.scales
        gaps = (rows.labels - request.prevalence) * scores
        yield "gaps", column_sums(rows.people, np.nan_to_num(gaps) * weights)
        yield "squares", column_sums(rows.people, np.where(np.isnan(gaps), 0, scores**2) * weights)

    return {ScoreMoments: answer}
