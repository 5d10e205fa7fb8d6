"""The site's answers to a `describe` run. The rows of a `group` share a weight of 1."""

from collections.abc import Sequence

import numpy as np

from fedgrove_shared.arrays import Floats
from fedgrove_shared.privacy.contribution import Cells, Outer, column_sums
from fedgrove_shared.stages.describe.flow import flow_counts
from fedgrove_shared.stages.site_data import Sample, SiteData
from fedgrove_shared.stages.stage import Contributions, Handlers
from fedgrove_shared.stages.synopsis.messages import (
    MeasureProducts,
    Survey,
    numbers_among,
    setting_scope,
)
from fedgrove_shared.stages.tabulate.people import described
from fedgrove_shared.stages.tabulate.site import locate, tabulate
from fedgrove_shared.synopsis.grids import Binned, binned, cell_count, survey_points
from fedgrove_shared.synopsis.products import with_constant
from fedgrove_shared.synopsis.variables import variables_of


def survey(request: Survey, data: SiteData) -> Contributions:
    study = data.study
    rows = described(data)
    variables = variables_of(study)
    read = [variable.read(study, rows.values, rows.outcomes) for variable in variables]
    bins = []
    sizes = []
    for variable, (values, status) in zip(variables, read, strict=True):
        points = survey_points(variable)
        bins.append(binned(variable, points, values, status))
        sizes.append(cell_count(variable, points))
    yield "values", _histograms(rows, bins, sizes)
    if numbers := numbers_among(variables):
        signs = np.column_stack([_wholeness(read[place][0]) for place in numbers])
        yield "whole", column_sums(rows.people, signs * rows.weights[:, None])
    if setting_scope(study, has_environments=data.has_environments):
        yield "settings", column_sums(rows.people, rows.weights[:, None])
    yield from flow_counts(data)
    if not study.privacy.noise:
        yield from locate(rows, study)


def measure_products(request: MeasureProducts, data: SiteData) -> Contributions:
    rows = described(data)
    if request.axes:
        yield from _products(request, rows, data)
    if request.counted:
        yield from tabulate(request.counted, rows, data)


def _products(request: MeasureProducts, rows: Sample, data: SiteData) -> Contributions:
    """Rows are clipped here, as the population's are. A group's mean is then within the bound."""
    study = data.study
    variables = variables_of(study)
    bins = [
        binned(variable, np.array(axis.points), *variable.read(study, rows.values, rows.outcomes))
        for variable, axis in zip(variables, request.axes, strict=True)
    ]
    if numbers := numbers_among(variables):
        sizes = [len(request.axes[place].scores) for place in numbers]
        yield "numbers", _histograms(rows, [bins[place] for place in numbers], sizes)
    scores = [
        cells.interpolate(axis.scores) for cells, axis in zip(bins, request.axes, strict=True)
    ]
    for number, block in enumerate(request.blocks):
        z = with_constant([scores[place] for place in block.variables])
        rooted = z * np.sqrt(rows.weights * block.pair_factors(z))[:, None]
        yield f"pairs {number}", Outer(rows.people, rooted, rooted)
        if block.triples:
            terms = block.triple_terms(z)
            terms *= (rows.weights * block.triple_factors(terms))[:, None]
            yield f"triples {number}", column_sums(rows.people, terms)
        if setting_scope(study, has_environments=data.has_environments):
            terms = z * (rows.weights * block.setting_factors(z))[:, None]
            yield f"settings {number}", column_sums(rows.people, terms)


def _wholeness(values: Floats) -> Floats:
    """Return 1 for a whole number, −1 for a fraction, and 0 for a zero or a blank."""
    says_nothing = np.isnan(values) | (values == 0)
    return np.where(says_nothing, 0.0, np.where(values == values.round(), 1.0, -1.0))


def _histograms(rows: Sample, bins: Sequence[Binned], sizes: Sequence[int]) -> Cells:
    """Return the histograms side by side.

    A blank adds to the last two cells of its variable, in the shares 0 and 1. So a row's cells
    always rise, and the gate is quickest with those.
    """
    cells = np.empty((len(rows), 2 * len(bins)), np.int64)
    shares = np.empty(cells.shape)
    start = 0
    for place, ((lower, upper_share), size) in enumerate(zip(bins, sizes, strict=True)):
        cells[:, 2 * place] = start + lower
        cells[:, 2 * place + 1] = start + lower + 1
        shares[:, 2 * place] = 1 - upper_share
        shares[:, 2 * place + 1] = upper_share
        start += size
    return Cells(rows.people, cells, shares * rows.weights[:, None], start)


HANDLERS: Handlers = {Survey: survey, MeasureProducts: measure_products}
