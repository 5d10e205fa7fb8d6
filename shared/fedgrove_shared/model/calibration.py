"""From a method's scores to the linear predictor: a line for each task, partly pooled over sites.

With z the method's own guess at that predictor, less the link of the mean label,

    linear = centre + (a + u_environment + u_site) + (b + v_site)·z

The coordinator fits a, b and the environments' shifts. Each site fits its own u and v, and keeps
them.
"""

import numpy as np
from pydantic import Field

from fedgrove_shared.arrays import Floats, Shapes
from fedgrove_shared.schema import Array, Schema
from fedgrove_shared.study.dimensions import Dimensions

CASE_MIX_SHARE = 0.5
"""A site's level may lie from what its case mix implies by this share of that."""


class Calibration(Schema):
    centre: Array
    """This is the link of each task's mean label."""
    guess: Array
    """This is tasks × 2, and z is `guess[0] + guess[1]·score`."""
    line: Array
    """This holds a and b, as tasks × 2."""
    environment_shifts: Array
    """These are u_environment, as environments × tasks."""
    environment_spread: Array
    """This is their standard deviation, in each task."""
    site_spread: Array
    """These are the prior standard deviations of a site's u and v, as tasks × 2. They include the
    errors of a and b."""
    pooled: dict[str, Array] = Field(default_factory=dict)
    """This holds `Family.pooled` for each outcome that has any."""

    def shapes(self, sizes: Dimensions) -> Shapes:
        yield self.centre, (sizes.tasks,)
        yield self.guess, (sizes.tasks, 2)
        yield self.line, (sizes.tasks, 2)
        yield self.environment_shifts, (sizes.environments, sizes.tasks)
        yield self.environment_spread, (sizes.tasks,)
        yield self.site_spread, (sizes.tasks, 2)
        for name, pooled in self.pooled.items():
            yield from sizes.study.outcomes[name].pooled_shapes(pooled)

    def public_line(self, environment: int | None) -> Floats:
        """Return tasks × 2, so that the shared linear predictor is `line[0] + line[1]·score`."""
        a, b = self.line.T
        offset, gain = self.guess.T
        shift = 0 if environment is None else self.environment_shifts[environment]
        return np.column_stack([self.centre + a + shift + b * offset, b * gain])

    def linear(self, scores: Floats, environment: int | None) -> Floats:
        intercept, slope = self.public_line(environment).T
        linear: Floats = intercept + slope * scores
        return linear

    def spread_in(self, environment: int | None) -> Floats:
        """Return `site_spread`, widened by `environment_spread` for a site in no environment."""
        spread = self.site_spread.copy()
        if environment is None and len(self.environment_shifts):
            spread[:, 0] = np.hypot(spread[:, 0], self.environment_spread)
        return spread
