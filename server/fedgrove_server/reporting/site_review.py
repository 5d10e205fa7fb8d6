"""What a report concludes about the sites: how many could be judged, and which differ."""

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from fedgrove_server.reporting.forests import Forest
from fedgrove_server.reporting.funnels import FunnelPlot
from fedgrove_shared.limits import MIN_COUNT
from fedgrove_shared.metrics import precision
from fedgrove_shared.metrics.intervals import Estimate
from fedgrove_shared.metrics.performance import Performance
from fedgrove_shared.reporting.tripod import SiteEvidence


class Difference(NamedTuple):
    """A site's figure differs from the summary over the sites, after Bonferroni's correction."""

    site: str
    forest: Forest
    value: float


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
        """Return where discrimination is clearly below the summary."""
        forests = [forest for forest in self.forests if forest.is_score]
        return [difference for difference, gap in self._gaps(forests) if gap.high < 0]

    @cached_property
    def miscalibrated(self) -> list[Difference]:
        """Return where calibration clearly differs from the summary. Any funnels decide that."""
        forests = [forest for forest in self.forests if not forest.is_score]
        if not self.funnels:
            gaps = self._gaps(forests)
            return [difference for difference, gap in gaps if not gap.low <= 0 <= gap.high]
        comparisons = sum(len(funnel.sites) for funnel in self.funnels)
        return [
            Difference(site, forest, funnel.sites[site].value)
            for forest in forests
            if (funnel := self.funnel_of(forest))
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
        """Yield each site's figure less the summary, with an interval that allows for them all.

        Taking the two to be independent is cautious, since the site is a part of the summary.
        """
        gaps = []
        for forest in forests:
            summary = self.summary_of(forest)
            if not (summary and forest.judged):
                continue
            average = _average_of_these(summary, forest.judged.values())
            for site, estimate in forest.judged.items():
                gaps.append((Difference(site, forest, estimate.value), estimate.minus(average)))
        for difference, gap in gaps:
            yield difference, gap.among(len(gaps))


def _average_of_these(summary: Estimate, sites: Collection[Estimate]) -> Estimate:
    """Return the summary as the average of these sites, and not of all sites like them.

    Its own interval grows with the differences between sites, so one poor site among a few would
    hide itself. The mean of k sites with variances v has the sampling variance Σv ÷ k².
    """
    sampling = sum(site.variance for site in sites) / len(sites) ** 2
    return Estimate.around(summary.value, min(summary.variance, sampling), -math.inf, math.inf)


def review_of(
    tasks: Sequence[Performance], forests: Sequence[Forest], funnels: Sequence[FunnelPlot] = ()
) -> SiteReview | None:
    """Return None if the sites were not measured one by one."""
    return SiteReview(tasks, forests, funnels) if forests else None
