"""A validation, as it is asked and read: of many sites, or of one table where it lies."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fedgrove_shared.arrays import Floats
from fedgrove_shared.estimation.life_table import CENSORED
from fedgrove_shared.features.description import Distribution
from fedgrove_shared.outcomes.measures.classification import Classification
from fedgrove_shared.outcomes.measures.counted import Counted
from fedgrove_shared.outcomes.measures.follow_up import FollowUp, SurvivalPerformance
from fedgrove_shared.outcomes.measures.measure import Headlines, Performance
from fedgrove_shared.privacy.statistic import Statistic, Total
from fedgrove_shared.protocol.messages import Federation, Request, Totals
from fedgrove_shared.small_counts import evened, is_small, well_spaced
from fedgrove_shared.stages.describe.denoising import denoised_histogram
from fedgrove_shared.stages.describe.flow import flow_of
from fedgrove_shared.stages.describe.grids import split_histograms
from fedgrove_shared.stages.evaluate.coordinator import yardstick_for
from fedgrove_shared.stages.evaluate.performance import by_site, performances
from fedgrove_shared.stages.validate.comparison import Comparison, compared
from fedgrove_shared.stages.validate.messages import (
    Ranking,
    Survey,
    Validate,
    horizons_of,
    prediction_grids,
    risks_of,
)
from fedgrove_shared.stages.validate.net_benefit import NetBenefit, net_benefits, safe_thresholds
from fedgrove_shared.stages.validate.questions import (
    censoring_edges,
    chances_of_following,
    follow_ups,
    questions,
)
from fedgrove_shared.stages.validate.subject import Subject
from fedgrove_shared.study.definition import Study

SURVEY_PART = 0.15
FOR_BANDS = 0.4
"""Of the budget: about what each set of counts gets in the second round."""
_TAILS = 0.3 ** np.abs(np.arange(-6, 7))


class Validation(NamedTuple):
    tasks: tuple[Performance, ...]
    """In the order of `Study.measures`."""
    headlines: Headlines
    net_benefit: dict[str, tuple[NetBenefit, ...]]
    comparisons: dict[str, Comparison | None]
    """Both are by question."""
    sites: tuple[tuple[Performance, ...], ...]
    flow: tuple[float, ...]


def run(subject: Subject, federation: Federation) -> Validation:
    plan = federation.plan
    counts = Statistic("", (), len(plan.study.measures) ** 0.5)
    noise = plan.mechanism.variance(counts, FOR_BANDS) ** 0.5
    sites = len(plan.sites) * plan.study.report.by_site
    return _validation(federation.ask, subject, noise, sites, hides_small_counts=not plan.epsilon)


def run_locally(totals_of: Callable[[Request], Totals], subject: Subject) -> Validation:
    """From one table's exact totals. Nothing is sent."""
    return _validation(
        lambda request, part: totals_of(request), subject, 0, 0, hides_small_counts=False
    )


def _validation(
    ask: Callable[[Request, float], Totals],
    subject: Subject,
    noise: float,
    sites: int,
    *,
    hides_small_counts: bool,
) -> Validation:
    study, survey = subject.study, Survey(exact=not noise)
    surveyed = ask(survey, SURVEY_PART)
    request = _request(survey, surveyed, subject, noise, sites, hides_small_counts)
    totals = ask(request, 1)
    tasks = performances(totals, request.yardstick, study, hides_small_counts=hides_small_counts)
    headlines = {name: own for task in tasks for name, own in task.headlines().items()}
    # An exact run counts rows. Its intervals rest on the number of people.
    rows, people = totals["rows"].value.ravel() if request.exact else (1, 1)
    scale, counted = people / max(rows, 1), dict(_counts(totals, request, subject))
    comparisons = {}
    for place, question in enumerate(questions(study)):
        binning = request.binning(question)
        if total := counted.get(question.name):
            own = Counted(scale * total.value.reshape(2, -1), total.variance, binning)
            found = own.headlines()
            if question.horizon:  # the life table's own ratio has the sounder interval
                found["observed_expected"] = headlines[question.name]["observed_expected"]
                headlines[question.measure.name] |= found
            headlines[question.name] |= found
        if request.ranking:
            paired, gaps = totals["paired"], totals["gaps"]
            ours, theirs = scale * paired.value.reshape(-1, 2, 2, request.knots)[place]
            comparisons[question.name] = compared(
                Counted(ours, paired.variance, binning),
                Counted(theirs, paired.variance, request.binning(None)),
                scale * gaps.value.reshape(-1, 2, 2)[place],
                gaps.variance,
            )
    # So that a report shows one Brier score for each outcome.
    tasks = tuple(
        replace(own, brier=headlines[own.measure.name]["brier"])
        if isinstance(own, SurvivalPerformance)
        else own
        for own in tasks
    )
    each = by_site(totals, request.yardstick, study, hides_small_counts=hides_small_counts)
    net_benefit = dict(_net_benefits(totals, study, scale, hides_small_counts))
    return Validation(tasks, headlines, net_benefit, comparisons, each, flow_of(surveyed))


def _net_benefits(
    totals: Totals, study: Study, scale: float, hides_small_counts: bool
) -> Iterator[tuple[str, tuple[NetBenefit, ...]]]:
    """By question. A table gives its number of events, so to hide small counts, two tables for
    one outcome may not be a few events apart."""
    events_shown: defaultdict[str, list[float]] = defaultdict(list)
    for place, question in enumerate(risks := risks_of(study)):
        counts = scale * totals["decisions"].value.reshape(len(risks), 2, -1)[place]
        benefits = tuple(net_benefits(counts, totals["decisions"].variance))
        if hides_small_counts:
            events = counts[1].sum()
            others = events_shown[question.measure.outcome]
            is_near = is_small(np.abs(np.array(others) - events)).any()
            safe = [] if is_near else safe_thresholds(counts)
            benefits = tuple(benefit for benefit in benefits if benefit.threshold in safe)
            if benefits:
                others.append(events)
        yield question.name, benefits


def _request(
    survey: Survey,
    totals: Totals,
    subject: Subject,
    noise: float,
    sites: int,
    hides_small_counts: bool,
) -> Validate:
    study, grids, total = subject.study, prediction_grids(subject), totals["predictions"]
    counted, scales = split_histograms(total, grids), []
    classes = totals["classes"].value.reshape(2, -1)
    people = max(total.value.sum() / len(grids), classes.sum(axis=0).max(), 1)
    for grid, counts in zip(grids, counted, strict=True):
        bands = denoised_histogram(counts, total.variance, people)[:-1]
        found = Distribution(points=tuple(grid), counts=tuple(bands), blanks=0)
        scales.append((found.mean, max(found.deviation, (grid[1] - grid[0]) / 2)))
    (middle, spread), tasks = np.array(scales).T, len(study.tasks)
    nuisance = {name: subject.nuisance.get(name, np.zeros(0)) for name in study.outcomes}
    events = float(np.median(classes.min(axis=0)))
    horizons = dict(zip(horizons_of(study), scales[tasks:], strict=True))
    return Validate(
        yardstick=yardstick_for(middle[:tasks], spread[:tasks], nuisance, events, noise, sites),
        exact=survey.exact,
        scales={own.name: horizons.get(own) or scales[own.task(study)] for own in questions(study)},
        followed={
            own.name: tuple(_followed(own, totals, hides_small_counts)) for own in follow_ups(study)
        },
        ranking=_ranking(
            survey.score_grid(study, subject.against), totals["score"], hides_small_counts
        )
        if subject.against
        else None,
    )


def _followed(measure: FollowUp, totals: Totals, hides_small_counts: bool) -> Floats:
    """The chance of being followed into each cell of time. The sites are sent it.

    To hide small counts, it is read only where ten more people have been censored, with the
    horizons first, and each other cell takes the reading that is fewest people away.
    """
    table = totals[f"follow-up of {measure.name}"].value.reshape(1 + len(measure.family.causes), -1)
    chances = chances_of_following(table)
    if not hides_small_counts:
        return chances
    censored = table[CENSORED, :-1].cumsum()
    horizons = censoring_edges(measure, len(chances)).searchsorted(measure.horizons) - 1
    read = well_spaced(censored[:, None], np.zeros((1, 1)), first=horizons[::-1])
    distances = np.abs(censored[:, None] - np.r_[0, censored[read]])
    stepped: Floats = np.r_[1, chances[read]][distances.argmin(axis=1)]
    return stepped


def _ranking(grid: Floats, total: Total, hides_small_counts: bool) -> Ranking:
    """Any rising map will do. Beside the bands that are seen, room is left for others."""
    counts = evened(total.value[:-1]) if hides_small_counts else total.value[:-1]
    seen = np.where(counts > 3 * total.variance**0.5, counts, 0)
    room = np.convolve(seen, _TAILS, "same") + 1e-6
    return Ranking(scores=tuple(grid), places=tuple((room.cumsum() - room / 2) / room.sum()))


def _counts(totals: Totals, request: Validate, subject: Subject) -> Iterator[tuple[str, Total]]:
    """For each question about a risk. The later of two is the finer."""
    start, bands = 0, totals["bands"]
    for measure in subject.study.measures:
        own = slice(start, start + measure.size(request.yardstick.knots))
        if isinstance(measure, Classification):
            yield measure.name, bands._replace(value=bands.value[own])
        start = own.stop
    for place, question in enumerate(request.counted(subject.study)):
        risks = totals["risks"]
        yield question.name, risks._replace(value=risks.value.reshape(-1, 2, request.knots)[place])
