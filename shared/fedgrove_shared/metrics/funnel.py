"""A funnel plot of the sites' calibration (Spiegelhalter, 2005), with their shrunk estimates.

Each site's observed ÷ expected is plotted against its expected events E. If every site had the same
true value, chance would give a site's figure the variance

    v(E) = sampling ÷ E + noise ÷ E²,

so nearly all would lie in a funnel about the summary. For a number the figure is the mean error,
and E is the people.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from fedgrove_shared.arrays import Floats
from fedgrove_shared.metrics.figure import Figure
from fedgrove_shared.metrics.intervals import Estimate, Z
from fedgrove_shared.metrics.linearised import Ratio
from fedgrove_shared.metrics.meta_analysis import (
    MIN_STUDIES,
    random_effects,
    shrunk_estimates,
    site_values,
)
from fedgrove_shared.metrics.precision import is_clear
from fedgrove_shared.metrics.samples import Sample

WARNING = Z
ALARM = float(ndtri(0.999))
"""The 95% and the 99.8% limits lie so many standard deviations from the summary."""


class FunnelPoint(NamedTuple):
    size: float
    """This is E."""
    value: float
    shrunk: Estimate
    deviate: float
    """This is (value − summary) ÷ √v, with the site's own v. It is never written."""


class Funnel(NamedTuple):
    centre: float
    """This is the random-effects summary."""
    sampling: float
    noise: float
    """These two are the constants of v(E). The second is the median over the sites."""
    points: dict[int, FunnelPoint]
    """These are by the site's position in `Plan.sites`."""

    def limits(self, sizes: Floats, deviations: float) -> tuple[Floats, Floats]:
        """Return the lower and the upper limit at each size, by the normal approximation."""
        margins = deviations * np.sqrt(self.sampling / sizes + self.noise / sizes**2)
        return self.centre - margins, self.centre + margins


def funnel_of(figure: Figure, whole: Sample, sites: Sequence[Sample]) -> Funnel | None:
    """Return the funnel of a figure that is a ratio of totals, or None under three sites.

    Every site counts in the summary. One whose E cannot be told from the noise has no point.
    """
    observed = site_values(figure, whole, sites)
    if len(observed) < MIN_STUDIES:
        return None
    values = np.array([site.value for site in observed.values()])
    variances = np.array([site.variance.total for site in observed.values()])
    fit = random_effects(values, variances)
    shrunk, mean_squared_errors = shrunk_estimates(values, variances, fit)

    points = {}
    sampling = []
    noise = []
    for place, (position, site) in enumerate(observed.items()):
        ratio = figure.definition(sites[position])
        if not (isinstance(ratio, Ratio) and is_clear(ratio.denominator)):
            continue
        size = ratio.denominator.value
        points[position] = FunnelPoint(
            size=size,
            value=float(np.clip(site.value, *figure.limits)),
            shrunk=Estimate.around(shrunk[place], mean_squared_errors[place], *figure.limits),
            deviate=(site.value - fit.mean) / site.variance.total**0.5,
        )
        sampling.append(site.variance.sampling * size)
        noise.append(site.variance.noise * size**2)
    if not points:
        return None
    return Funnel(fit.mean, float(np.median(sampling)), float(np.median(noise)), points)
