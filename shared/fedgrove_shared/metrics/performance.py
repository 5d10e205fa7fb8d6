"""The one type of result: how a model did on one measure."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from fedgrove_shared.metrics.calibration import (
    CalibrationPoint,
    calibration_curve,
    groups_by_score,
)
from fedgrove_shared.metrics.figure import Figure
from fedgrove_shared.metrics.funnel import Funnel, funnel_of
from fedgrove_shared.metrics.intervals import Estimate
from fedgrove_shared.metrics.linearised import Linearised
from fedgrove_shared.metrics.measures.measure import Measure, Plots
from fedgrove_shared.metrics.meta_analysis import Pooled, pooled
from fedgrove_shared.metrics.samples import Sample
from fedgrove_shared.metrics.utility import Decision, net_benefits

Headlines = dict[str, dict[str, Estimate | None]]

ON_THE_WHOLE = ("observed", "expected", "observed_expected")
"""These figures need only the totals of outcomes and predictions."""


@dataclass(frozen=True, kw_only=True)
class Performance:
    measure: Measure
    records: float
    events: float | None
    cases: float | None = None
    """These are `Sample.cases`, which are never written."""
    records_noise: float = 0
    """This is the variance of the noise in `records`."""
    figures: dict[str, Estimate | None]
    """These are by key. One that would rest on too few people, or on noise, is None."""
    is_near_chance: bool = False
    """Its held-out score is not clearly better than chance, so it has no calibration slope."""
    calibration: tuple[CalibrationPoint, ...] = ()
    net_benefit: tuple[Decision, ...] = ()
    plots: Plots = field(default_factory=Plots)
    horizons: tuple["Performance", ...] = ()
    by_subgroup: tuple["Performance", ...] = ()
    """These have only the score, and are in the order of `declared_subgroups`."""
    by_environment: tuple["Performance", ...] = ()
    by_site: tuple["Performance", ...] = ()
    """These are in the order of `Plan.sites`, and have only the figures that are `pooled`."""
    pooled: dict[str, Pooled | None] = field(default_factory=dict)
    funnel: Funnel | None = None
    """This is of the sites' `Measure.in_the_large`."""

    @property
    def score(self) -> Estimate | None:
        return self.figures[self.measure.score_key]

    @property
    def questions(self) -> tuple["Performance", ...]:
        """Return the performance on each of `Measure.questions`."""
        return self.horizons or (self,)

    def headlines(self) -> Headlines:
        """Return its entries under `performance` in the JSON files."""
        return {part.measure.name: part.figures for part in (self, *self.horizons)}


class Samples(NamedTuple):
    """All that was seen of one measure. Each mapping is by the name of a question."""

    whole: Sample
    earlier: Mapping[str, Sample] = {}
    at_thresholds: Mapping[str, Sample] = {}
    """Net benefit is given for the questions that have one of these."""
    subgroups: Sequence[Sample] = ()
    environments: Sequence[Sample] = ()
    sites: Sequence[Sample] = ()


class Setting(NamedTuple):
    held_out: bool = False
    """Each person was then scored by a model trained on the others, and not by a frozen one."""
    hides_small_counts: bool = False
    """The sums are then exact, and will be read by others than those who hold the records."""
    site_slopes: bool = False
    """Each site is then given its calibration slope too."""
    site_funnel: bool = False
    """The sites are then compared in a funnel plot."""


def judge(measure: Measure, samples: Samples, setting: Setting) -> Performance:
    whole = samples.whole
    overall_score = measure.score.definition(whole) if whole.is_enough else None
    site_figures = [measure.score, measure.in_the_large] if samples.sites else []
    if setting.site_slopes and whole.is_enough:
        slopes = (figure for figure in measure.figures if figure.key == "slope")
        site_figures += [slope for slope in slopes if slope.definition(whole)]
    has_funnel = setting.site_funnel and samples.sites and whole.is_enough

    def of_part(sample: Sample, figures: Sequence[Figure]) -> Performance:
        estimates = {
            figure.key: _estimate(figure, sample, setting, overall_score) for figure in figures
        }
        return _counted(measure, sample, estimates)

    horizons = []
    for horizon in measure.horizons:
        detailed, on_the_whole = measure.at_horizon(
            horizon, whole, samples.earlier.get(horizon.name)
        )
        horizons.append(_overall(horizon, detailed, on_the_whole, samples, setting))
    return replace(
        _overall(measure, whole, whole, samples, setting),
        horizons=tuple(horizons),
        by_subgroup=tuple(of_part(sample, [measure.score]) for sample in samples.subgroups),
        by_environment=tuple(of_part(sample, [measure.score]) for sample in samples.environments),
        by_site=tuple(of_part(sample, site_figures) for sample in samples.sites),
        pooled={
            figure.key: pooled(figure, whole, samples.sites) if whole.is_enough else None
            for figure in site_figures
        },
        funnel=funnel_of(measure.in_the_large, whole, samples.sites) if has_funnel else None,
    )


def _overall(
    measure: Measure, detailed: Sample, on_the_whole: Sample, samples: Samples, setting: Setting
) -> Performance:
    figures = {}
    for figure in measure.figures:
        sample = on_the_whole if figure.key in ON_THE_WHOLE else detailed
        figures[figure.key] = _estimate(figure, sample, setting)
    # Held-out predictions lean against each person's own outcome. Where the model has learnt next
    # to nothing, they vary by little else, and the slope is hugely negative.
    score = figures[measure.score_key]
    chance = measure.score.chance
    is_near_chance = False
    if setting.held_out and chance is not None and "slope" in figures:
        is_near_chance = score is not None and score.low <= chance
        if score is None or is_near_chance:
            figures["slope"] = None
    performance = replace(_counted(measure, on_the_whole, figures), is_near_chance=is_near_chance)
    if not detailed.is_enough:
        return performance
    groups = groups_by_score(
        detailed, measure.most_groups, hides_small_counts=setting.hides_small_counts
    )
    decided = samples.at_thresholds.get(measure.name)
    risks = decided.yes_or_no if decided and decided.is_enough else None
    return replace(
        performance,
        calibration=calibration_curve(groups, measure.observed),
        net_benefit=net_benefits(risks) if risks else (),
        plots=measure.plots(detailed, groups),
    )


def _estimate(
    figure: Figure, sample: Sample, setting: Setting, overall: Linearised | None = None
) -> Estimate | None:
    """Return the figure, with an interval that allows for whatever was clipped from the sample.

    If the sample is a part of the people, `overall` is the score of them all.
    """
    if not sample.is_enough:
        return None
    statistic = figure.definition(sample)
    estimate = figure.estimate(statistic, held_out=setting.held_out, overall=overall or statistic)
    if figure.key in sample.without_allowance:
        return estimate
    for extreme in sample.unclipped:
        if estimate and (other := figure.of(extreme, held_out=setting.held_out)):
            estimate = estimate.spanning(other)
    return estimate


def _counted(measure: Measure, sample: Sample, figures: dict[str, Estimate | None]) -> Performance:
    events = sample.events.value if sample.events else None
    return Performance(
        measure=measure,
        records=sample.people.value,
        events=events,
        cases=sample.cases,
        records_noise=sample.people.noise,
        figures=figures,
    )
