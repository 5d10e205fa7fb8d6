"""A model's performance from exact sums, less all that would give a count of 1 to 9 people.

A summary such as an AUC needs ten people in each class already. But a point of a curve is a share
of some people, and two points differ by those between them, so curves are thinned. And any figure
in full is a fraction that gives away how many people it rests on, so every figure is rounded.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import compress

import numpy as np

from fedgrove_shared.arrays import Flags
from fedgrove_shared.limits import MIN_COUNT
from fedgrove_shared.metrics.accuracy import COVERAGE
from fedgrove_shared.metrics.calibration import BIAS, CalibrationPoint
from fedgrove_shared.metrics.discrimination import RocPoint
from fedgrove_shared.metrics.intervals import Estimate
from fedgrove_shared.metrics.measures.measure import Bar, Curve, Plots
from fedgrove_shared.metrics.performance import ON_THE_WHOLE, Performance
from fedgrove_shared.metrics.utility import Decision
from fedgrove_shared.small_counts import is_small, to_tens, well_spaced


def guarded(tasks: Sequence[Performance]) -> tuple[Performance, ...]:
    """Return the same performances, thinned and then rounded."""
    shown: list[Performance] = []
    for task in tasks:
        siblings = [other for other in shown if other.measure.outcome == task.measure.outcome]
        task = _apart_from(task, siblings)
        task = _over_time(task) if task.horizons else _thinned(task)
        shown.append(replace(task, events=_events(task), by_site=_sites(task.by_site)))
    return tuple(_with_funnel_as_shown(_rounded(task)) for task in shown)


def withheld_alike(
    tasks: Sequence[Performance], others: Sequence[Performance]
) -> tuple[Performance, ...]:
    """Return the performances with no figure for a site that has none in the `others`.

    Both are of the same people, so a site that is withheld to hide another's count must stay so.
    """
    guarded_tasks = []
    for task, other in zip(tasks, others, strict=True):
        pairs = zip(task.by_site, other.by_site, strict=True)
        by_site = tuple(site if elsewhere.score else _blank(site) for site, elsewhere in pairs)
        guarded_tasks.append(replace(task, by_site=by_site))
    return tuple(guarded_tasks)


def coarse(estimate: Estimate, people: float, least_step: float = 0) -> Estimate:
    """Return the estimate in steps that are as large as what one more person would move it by.

    One of n people moves a figure by about its standard error over √n, and the step is at least
    twice that. For a share near a half this is 1 ÷ n, so every nearby n fits the rounded value.
    The interval is rounded outwards.
    """
    step = _step(max(2 * math.sqrt(estimate.variance / max(people, 1)), least_step))
    return Estimate(
        value=_multiple(round(estimate.value / step), step),
        low=_multiple(math.floor(estimate.low / step), step),
        high=_multiple(math.ceil(estimate.high / step), step),
    )


def _events(task: Performance) -> float | None:
    """Return its events, unless they are those of a few people who each had several."""
    is_of_a_few = is_small(task.cases or 0) and not task.measure.is_risk
    return None if is_of_a_few else task.events


def _apart_from(task: Performance, siblings: Sequence[Performance]) -> Performance:
    """An ordinal outcome's two tasks differ by the people at the levels between them. If those are
    few, the later task keeps no curve, since a curve gives its number of events."""
    drawn = [other.events or 0 for other in siblings if other.calibration or other.net_benefit]
    if is_small(np.abs(np.array(drawn) - (task.events or 0))).any():
        return replace(task, calibration=(), net_benefit=(), plots=Plots())
    return task


def _thinned(task: Performance) -> Performance:
    """Neither class may have a small count between two thresholds, or beyond one."""
    plots = task.plots
    points: list[Decision | RocPoint] = [*task.net_benefit, *plots.roc]
    if points:
        prevalence = (task.net_benefit or plots.decisions)[0].prevalence
        everyone = task.records * np.array([1 - prevalence, prevalence])
        treated = np.array([point.treated for point in points])
        kept = well_spaced(treated.round(), np.array([0 * everyone, everyone.round()]))
        of_table, of_curves = np.split(kept, [len(task.net_benefit)])
        of_curves &= of_curves.sum() > 1
        task = replace(task, net_benefit=tuple(compress(task.net_benefit, of_table)))
        plots = plots._replace(
            roc=tuple(compress(plots.roc, of_curves)),
            decisions=tuple(compress(plots.decisions, of_curves)),
        )
    figures = task.figures
    if coverage := figures.get(COVERAGE.key):
        inside = task.records * coverage.value
        if is_small(np.array([inside, task.records - inside])).any():
            figures = figures | {COVERAGE.key: None}
    residuals = _in_tens(plots.residuals, task.records)
    return replace(task, figures=figures, plots=plots._replace(residuals=residuals))


def _in_tens(bars: Sequence[Bar], people: float) -> tuple[Bar, ...]:
    counts = to_tens(people * np.array([bar.share for bar in bars]))
    if not counts.any():
        return ()
    shares = counts / to_tens(people)
    return tuple(bar._replace(share=share) for bar, share in zip(bars, shares, strict=True))


def _over_time(task: Performance) -> Performance:
    """Between any two times at which a risk is shown, none or enough people had the event.

    The last horizon has first claim, then the other horizons, and then the curve's other times.
    """
    curve = task.plots.incidence
    events = [horizon.events or 0 for horizon in task.horizons]
    last_first = np.arange(len(events))[::-1]
    running = np.array([*events, *(curve.events if curve else ())])
    kept = well_spaced(running[:, None], np.array([[0], [task.records]]), first=last_first)
    of_horizons, of_curve = np.split(kept, [len(events)])
    horizons: list[Performance] = []
    for horizon, is_shown in zip(task.horizons[::-1], of_horizons[::-1], strict=True):
        later = [point for other in horizons for point in other.calibration]
        points = tuple(point for point in horizon.calibration if not _is_near(point, later))
        shown = replace(_thinned(horizon), calibration=points) if is_shown else _blank(horizon)
        horizons.insert(0, shown)
    plots = task.plots._replace(
        incidence=curve and _at(curve, of_curve),
        incidence_by_risk=_by_risk(task.plots.incidence_by_risk, curve),
    )
    return replace(task, horizons=tuple(horizons), plots=plots)


def _is_near(point: CalibrationPoint, others: Sequence[CalibrationPoint]) -> bool:
    """Say whether one of the others could be the same people, with a few more events."""
    return any(
        abs(point.size - other.size) < MIN_COUNT and is_small(abs(point.outcomes - other.outcomes))
        for other in others
    )


def _by_risk(curves: Sequence[Curve], everyone: Curve | None) -> tuple[Curve, ...]:
    """Each group's curve is thinned. Everyone's events less those shown must not then be a few."""
    if not everyone:
        return ()
    shown = [
        well_spaced(
            np.array(curve.events)[:, None],
            np.array([[0], [curve.people]]),
            first=np.arange(len(curve.events))[::-1],
        )
        for curve in curves
    ]
    for place, total in enumerate(everyone.events):
        counts = [
            curve.events[place] if place < len(kept) and kept[place] else 0
            for curve, kept in zip(curves, shown, strict=True)
        ]
        if is_small(total - sum(counts)) and any(counts):
            shown[int(np.flatnonzero(counts)[0])][place] = False
    thinned = map(_at, curves, shown)
    return tuple(curve for curve in thinned if curve)


def _at(curve: Curve, kept: Flags) -> Curve | None:
    if not kept.any():
        return None
    return curve._replace(
        times=tuple(compress(curve.times, kept)),
        risks=tuple(compress(curve.risks, kept)),
        events=tuple(compress(curve.events, kept)),
    )


def _sites(sites: Sequence[Performance]) -> tuple[Performance, ...]:
    """The width of an interval gives a site's cases, and subtraction then gives those of the sites
    that have too few for a figure. If that is a small count, the smallest other site joins them."""
    shown = [site for site in sites if site.score]
    people = sum(site.records for site in sites if not site.score)
    cases = sum(site.cases or 0 for site in sites if not site.score)
    if not (shown and is_small(np.array([cases, people - cases])).any()):
        return tuple(sites)
    smallest = min(shown, key=lambda site: site.records)
    return tuple(_blank(site) if site is smallest else site for site in sites)


def _with_funnel_as_shown(task: Performance) -> Performance:
    """A funnel has only the sites whose figure is shown, since a shrunk estimate gives it back."""
    key = task.measure.in_the_large.key
    if not (task.funnel and (pooled := task.pooled[key])):
        return replace(task, funnel=None)
    points = {}
    for position, point in task.funnel.points.items():
        site = task.by_site[position]
        if not (figure := site.figures[key]):
            continue
        if key == BIAS.key:  # the size is then a count of people
            size = float(to_tens(point.size))
            one_case = 0.0
        else:
            size = _two_digits(point.size)
            one_case = figure.value / max(site.cases or site.records, 1)
        shrunk = coarse(point.shrunk, site.records, one_case)
        points[position] = point._replace(size=size, value=figure.value, shrunk=shrunk)
    funnel = task.funnel._replace(
        centre=pooled.summary.value, sampling=_two_digits(task.funnel.sampling), points=points
    )
    return replace(task, funnel=funnel if points else None)


def _two_digits(value: float) -> float:
    return float(f"{value:.2g}")


def _blank(task: Performance) -> Performance:
    figures = dict.fromkeys(task.figures)
    return replace(task, figures=figures, calibration=(), net_benefit=(), plots=Plots())


def _rounded(task: Performance) -> Performance:
    people = max(task.records, 1)
    cases = max(task.cases or people, 1)

    def figure(key: str, estimate: Estimate) -> Estimate:
        """A rare share varies little, but one person moves it by 1 ÷ n all the same."""
        if key in ON_THE_WHOLE and task.events:
            return coarse(estimate, people, estimate.value / cases)
        return coarse(estimate, people, 1 / people if key == COVERAGE.key else 0)

    plots = task.plots
    return replace(
        task,
        figures={key: value and figure(key, value) for key, value in task.figures.items()},
        calibration=tuple(_rounded_point(point, task) for point in task.calibration),
        net_benefit=tuple(_rounded_decision(decision, people) for decision in task.net_benefit),
        plots=plots._replace(
            roc=tuple(_rounded_roc(point, cases, people - cases) for point in plots.roc),
            decisions=tuple(_rounded_decision(decision, people) for decision in plots.decisions),
            incidence=plots.incidence and _rounded_curve(plots.incidence),
            incidence_by_risk=tuple(map(_rounded_curve, plots.incidence_by_risk)),
        ),
        horizons=tuple(map(_rounded, task.horizons)),
        by_subgroup=tuple(map(_rounded, task.by_subgroup)),
        by_environment=tuple(map(_rounded, task.by_environment)),
        by_site=tuple(map(_rounded, task.by_site)),
        pooled={
            key: pooled
            and pooled._replace(
                summary=figure(key, pooled.summary), new_site=figure(key, pooled.new_site)
            )
            for key, pooled in task.pooled.items()
        },
    )


def _rounded_point(point: CalibrationPoint, task: Performance) -> CalibrationPoint:
    people = task.records / len(task.calibration)
    least_step = 1 / point.size if task.events else 0
    observed = coarse(point.observed, people, least_step)
    # The mean prediction is rounded as finely as the mean outcome.
    predicted = Estimate.around(point.predicted, point.observed.variance, -math.inf, math.inf)
    return point._replace(predicted=coarse(predicted, people, least_step).value, observed=observed)


def _rounded_decision(decision: Decision, people: float) -> Decision:
    step = _step(1 / people)
    prevalence = _multiple(round(decision.prevalence / step), step)
    return decision._replace(model=coarse(decision.model, people, step), prevalence=prevalence)


def _rounded_roc(point: RocPoint, cases: float, others: float) -> RocPoint:
    return point._replace(
        sensitivity=coarse(point.sensitivity, cases, 1 / cases),
        false_positive_rate=coarse(point.false_positive_rate, others, 1 / others),
    )


def _rounded_curve(curve: Curve) -> Curve:
    risks = (coarse(risk, curve.people, 1 / curve.people) for risk in curve.risks)
    return curve._replace(risks=tuple(risks))


def _step(least: float) -> float:
    """Return the first of 1, 2 or 5 times a power of ten that is no less."""
    least = max(least, np.finfo(float).eps)
    power = 10.0 ** math.floor(math.log10(least))
    return next(size * power for size in (1, 2, 5, 10) if size * power >= least)


def _multiple(count: int, step: float) -> float:
    return float(f"{count * step:.15g}")
