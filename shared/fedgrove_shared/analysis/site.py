"""A site's answers to a protocol's requests."""

from fedgrove_shared.analysis import site_effects
from fedgrove_shared.analysis.census import count_analyses
from fedgrove_shared.analysis.exact_effects import effect_sums
from fedgrove_shared.analysis.imputation import completed, exactly_analysed
from fedgrove_shared.analysis.life_tables import life_table_sums
from fedgrove_shared.analysis.messages import (
    CountAnalyses,
    ExactPart,
    FitExactly,
    FitWithNoise,
    NoisyPart,
    model_at,
    prefix_of,
)
from fedgrove_shared.analysis.noisy_effects import comparison_sums
from fedgrove_shared.analysis.people import NamedRows, analysed_data
from fedgrove_shared.analysis.terms import FormulaModel
from fedgrove_shared.methods.regression.expansion import answer_expand, in_two_words
from fedgrove_shared.methods.regression.noisy import terms
from fedgrove_shared.privacy.contribution import column_sums
from fedgrove_shared.stages.describe.flow import flow_counts
from fedgrove_shared.stages.site_data import SiteData
from fedgrove_shared.stages.stage import Contributions, Handlers
from fedgrove_shared.stages.tabulate.people import described
from fedgrove_shared.stages.tabulate.site import locate, tabulate


def count(request: CountAnalyses, data: SiteData) -> Contributions:
    yield from flow_counts(data)
    yield from locate(described(data), data.study)
    for position, sums in count_analyses(data):
        yield from sums if position is None else _prefixed(position, sums)


def fit_exactly(request: FitExactly, data: SiteData) -> Contributions:
    if request.table:
        yield from tabulate(request.table, described(data), data)
    for position, part in request.parts.items():
        model = model_at(data.study, position, part.terms)
        yield from _prefixed(position, _exact_sums(model, part, data))


def fit_with_noise(request: FitWithNoise, data: SiteData) -> Contributions:
    everyone = NamedRows.of(data.everyone, data.study)
    for position, part in request.parts.items():
        model = model_at(data.study, position, part.terms)
        # An analysis's sums are all complete together, in a pass after its last kept total.
        first_sent = "gram" if part.survey else f"gradient: {model.equation.name}"
        if prefix_of(position) + first_sent not in data.summed:
            rows = model.analysed(everyone)
            view = analysed_data(model.study, model.sample(rows), data, prefix_of(position))
            yield from _prefixed(position, _noisy_sums(model, part, rows, view))


def _exact_sums(model: FormulaModel, part: ExactPart, data: SiteData) -> Contributions:
    analysis = model.analysis
    incomplete = exactly_analysed(analysis, data)
    for number, expansion in part.expansions.items():
        sample = model.sample(completed(analysis, data, incomplete, number))
        yield from _prefixed(number, answer_expand(expansion, analysed_data(model.study, sample)))
    for number, conclusion in part.conclusions.items():
        rows = completed(analysis, data, incomplete, number)
        sample = model.sample(rows)
        sums = dict(effect_sums(model, conclusion, rows, sample))
        if data.study.report.by_site:
            sums[site_effects.NAME] = site_effects.exact_departures(model, conclusion, rows, sample)
        yield from _prefixed(number, ((name, in_two_words(one)) for name, one in sums.items()))
    if part.conclusions:
        yield from life_table_sums(analysis, data.study, incomplete)


def _noisy_sums(
    model: FormulaModel, part: NoisyPart, rows: NamedRows, view: SiteData
) -> Contributions:
    step = part.step
    if part.survey:
        yield from terms.answer_survey(part.survey, view)
    if step:
        yield from terms.answer_step(step, view)
    if part.survey or part.is_last:
        yield "people", column_sums(rows.people, rows.weights[:, None])
    if not (step and step.last and model.analysis.arms):
        return
    (point,) = step.points
    site = terms.SiteEquation(step, model.equation, point, view, terms.whitened_rows(step, view))
    if part.comparison:
        linear = site.linear_predictors(step.number + 1)
        weights = step.basis @ point.coefficients
        yield from comparison_sums(model, part.comparison, rows, view.labelled, linear, weights)
    yield from life_table_sums(model.analysis, model.whole_study, rows)
    if model.whole_study.report.by_site:
        cells = site.cell_terms(step.number + 1)
        yield site_effects.NAME, site_effects.noisy_sums(model, point, rows, cells)


def _prefixed(part: int, sums: Contributions) -> Contributions:
    return ((prefix_of(part) + name, contribution) for name, contribution in sums)


EXACT_HANDLERS: Handlers = {CountAnalyses: count, FitExactly: fit_exactly}
NOISY_HANDLERS: Handlers = {FitWithNoise: fit_with_noise}
