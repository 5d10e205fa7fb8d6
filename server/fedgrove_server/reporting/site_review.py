"""What a report concludes about the sites: how many could be judged, and which differ."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from fedgrove_server.reporting.forests import Forest
from fedgrove_server.reporting.funnels import FunnelPlot
from fedgrove_shared.limits import MIN_COUNT
from fedgrove_shared.metrics import precision
from fedgrove_shared.metrics.intervals import Estimate
from fedgrove_shared.metrics.performance import Performance
from fedgrove_shared.reporting.tripod import SiteEvidence
from fedgrove_shared.reporting.withholding import rounded


class Difference(NamedTuple):
    """A site's figure differs from its `reference`, after Bonferroni's correction."""

    site: str
    forest: Forest
    value: float
    reference: Estimate


@dataclass(frozen=True)
class SiteReview:
    tasks: Sequence[Performance]
    forests: Sequence[Forest]
    funnels: Sequence[FunnelPlot] = ()

    @property
    def sites(self) -> list[str]:
        return [*self.forests[0].sites]

    @cached_property
    def is_noise_limited(self) -> bool:
        """Say whether it is the noise, and not the rule on small counts, that withholds figures."""
        noise = max(site.records_noise for task in self.tasks for site in task.by_site)
        return precision.least_count(noise) > MIN_COUNT

    def summary_of(self, forest: Forest) -> Estimate | None:
        """Return a forest's summary, unless it is mostly noise."""
        if self.is_noise_limited:
            return precision.informative(forest.figure, forest.summary)
        return forest.summary

    def judged_in(self, forest: Forest) -> set[str]:
        """Return the sites that have this figure, in the forest or in a funnel."""
        funnel = self.funnel_of(forest)
        return {*forest.judged, *(funnel.sites if funnel else ())}

    def judged(self, *, by_score: bool) -> set[str]:
        """Return the sites whose discrimination, or else calibration, is shown for any outcome."""
        forests = (forest for forest in self.forests if forest.is_score == by_score)
        return set().union(*map(self.judged_in, forests))

    @property
    def unjudged(self) -> list[str]:
        """Return the sites that have no figure at all."""
        judged = set().union(*map(self.judged_in, self.forests))
        return [site for site in self.sites if site not in judged]

    @property
    def has_gaps(self) -> bool:
        return any(len(forest.judged) < len(self.sites) for forest in self.forests)

    @property
    def is_pooled(self) -> bool:
        return any(map(self.summary_of, self.forests))

    @property
    def is_compared(self) -> bool:
        """Say whether any site's figure could be set against a summary."""
        return any(self.judged_in(forest) and self.summary_of(forest) for forest in self.forests)

    @cached_property
    def worse(self) -> list[Difference]:
        """Return where discrimination is clearly below that of the other sites."""
        forests = [forest for forest in self.forests if forest.is_score]
        return [difference for difference, gap in self._gaps(forests) if gap.high < 0]

    @cached_property
    def miscalibrated(self) -> list[Difference]:
        """Return where calibration clearly differs from the average. Any funnels decide that."""
        forests = [forest for forest in self.forests if not forest.is_score]
        if not self.funnels:
            gaps = self._gaps(forests)
            return [difference for difference, gap in gaps if not gap.low <= 0 <= gap.high]
        comparisons = sum(len(funnel.sites) for funnel in self.funnels)
        return [
            Difference(site, forest, funnel.sites[site].value, forest.summary)
            for forest in forests
            if forest.summary and (funnel := self.funnel_of(forest))
            for site in funnel.outliers(comparisons)
        ]

    @property
    def evidence(self) -> SiteEvidence:
        has_figures = any(len(self.judged_in(forest)) > 1 for forest in self.forests)
        return SiteEvidence(has_figures, self.is_pooled)

    def funnels_for(self, task: Performance) -> list[FunnelPlot]:
        forests = (forest for forest in self.forests if forest.task == task.measure.name)
        return [funnel for funnel in map(self.funnel_of, forests) if funnel]

    def funnel_of(self, forest: Forest) -> FunnelPlot | None:
        """Return a forest's funnel, unless the summary at its centre is withheld."""
        for funnel in self.funnels if self.summary_of(forest) else ():
            measure = funnel.measure
            if (measure.name, measure.in_the_large.key) == (forest.task, forest.figure):
                return funnel
        return None

    def _gaps(self, forests: Sequence[Forest]) -> Iterator[tuple[Difference, Estimate]]:
        """Yield each site's figure less its reference, with an interval that allows for them all.

        The random-effects summary would be a poor reference. Its interval grows with the
        differences between sites, and it gives a tiny site much weight, so a real gap would hide.
        """
        gaps = [gap for forest in forests for gap in self._gaps_in(forest)]
        for difference, gap in gaps:
            yield difference, gap.among(len(gaps))

    def _gaps_in(self, forest: Forest) -> Iterator[tuple[Difference, Estimate]]:
        """Yield each site's figure less its reference, with a 95% interval.

        For the level of the predictions the reference is everyone's figure, which is the mean of
        all the sites', hidden or not. A site is a part of everyone, so with exact sums its own
        interval is cautious for the gap, as in a funnel plot (Spiegelhalter, 2005). With noise,
        everyone's figure has an error of its own.

        Everyone's score or slope also counts the differences between sites. So there the reference
        is the mean of the other sites that are shown, or the summary if there is none.
        """
        if not (summary := self.summary_of(forest)):
            return
        task = next(task for task in self.tasks if task.measure.name == forest.task)
        is_level = forest.figure == task.measure.in_the_large.key
        overall = task.figures[forest.figure] if is_level else None
        for site, estimate in forest.judged.items():
            reference = overall or _mean_of_others(forest, site) or summary
            if overall and not task.records_noise:
                gap = estimate.minus(Estimate.around(overall.value, 0, -math.inf, math.inf))
            else:
                gap = estimate.minus(reference)
            yield Difference(site, forest, estimate.value, reference), gap


def _mean_of_others(forest: Forest, site: str) -> Estimate | None:
    """Return the mean of the figures that are shown for the other sites, if there are any.

    It is Σ w·y, with the variance Σ w²·v, where w is a site's share of their records. Weights from
    the variances v would favour some results over others, since v depends on the result y.
    """
    others = {name: estimate for name, estimate in forest.judged.items() if name != site}
    if not others:
        return None
    sizes = np.array([rounded(forest.records[name]) for name in others])
    shares = sizes / sizes.sum()
    mean = shares @ [estimate.value for estimate in others.values()]
    variance = shares**2 @ [estimate.variance for estimate in others.values()]
    return Estimate.around(float(mean), float(variance), -math.inf, math.inf)


def review_of(
    tasks: Sequence[Performance], forests: Sequence[Forest], funnels: Sequence[FunnelPlot] = ()
) -> SiteReview | None:
    """Return None if the sites were not measured one by one."""
    return SiteReview(tasks, forests, funnels) if forests else None
