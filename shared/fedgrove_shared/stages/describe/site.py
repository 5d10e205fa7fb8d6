"""The site's answers to the opening rounds."""

from collections.abc import Iterable, Sequence

import numpy as np

from fedgrove_shared.arrays import Floats, Ints
from fedgrove_shared.privacy.contribution import Cells, Contribution, column_sums
from fedgrove_shared.privacy.knots import Knots
from fedgrove_shared.stages.describe.exposures import count_exposures, exposed_tasks
from fedgrove_shared.stages.describe.flow import flow_counts
from fedgrove_shared.stages.describe.messages import (
    CountMarginals,
    Histograms,
    marginal_grids,
    number_tasks,
)
from fedgrove_shared.stages.site_data import Sample, SiteData
from fedgrove_shared.stages.stage import Contributions, Handlers
from fedgrove_shared.study.definition import Study


def headcount(data: SiteData) -> Contribution:
    everyone = data.everyone
    heads = np.column_stack([everyone.weights, np.zeros(len(everyone))])
    heads[everyone.has_outcome, 1] = data.labelled.weights
    return column_sums(everyone.people, heads)


def shares_of_span(rows: Sample, study: Study) -> Floats:
    """Return rows × `number_tasks`: each label times its size, as a share of its task's span."""
    tasks = number_tasks(study)
    sizes = np.broadcast_to(rows.label_weights(study, np.ones(len(rows))), rows.labels.shape)
    spans = np.array([study.tasks[task].span for task in tasks], float)
    shares: Floats = rows.labels[:, tasks] * sizes[:, tasks] / spans
    return shares


def class_counts(data: SiteData) -> Contribution:
    labelled = data.labelled
    labels = labelled.labels
    weights = labelled.label_weights(data.study)
    if numbers := number_tasks(data.study):
        labels = labels.copy()
        labels[:, numbers] = shares_of_span(labelled, data.study)
        weights = np.broadcast_to(weights, labels.shape).copy()
        weights[:, numbers] = labelled.weights[:, None]
    classes = np.nan_to_num(np.stack([1 - labels, labels], axis=1))
    return column_sums(labelled.people, classes * weights[:, None])


def marginals(request: CountMarginals, data: SiteData) -> Contributions:
    everyone, labelled = data.everyone, data.labelled
    yield "people", headcount(data)
    if data.has_environments:
        yield "environments", headcount(data)
    features, outcomes = _even_grids(data.study)
    yield "values", features.histograms(everyone, everyone.values)
    yield "classes", class_counts(data)
    yield from flow_counts(data)
    if number_tasks(data.study):
        yield "numbers", outcomes.histograms(labelled, shares_of_span(labelled, data.study))
    if exposed_tasks(data.study):
        yield "exposures", count_exposures(labelled, data.study)


def histograms(request: Histograms, data: SiteData) -> Contributions:
    everyone = data.everyone
    columns = [*everyone.values.T, *shares_of_span(everyone, data.study).T]
    grids = [np.array(grid) for grid in request.grids.values()]
    yield "values", histograms_of(everyone, (columns[place] for place in request.grids), grids)


def histograms_of(sample: Sample, columns: Iterable[Floats], grids: Sequence[Floats]) -> Cells:
    """Side by side. Each has a cell for each of its points, and a last one for blanks."""
    cells, start = np.empty((len(sample), len(grids)), np.int32), 0
    for place, (column, grid) in enumerate(zip(columns, grids, strict=True)):
        cells[:, place], start = start + nearest(column, grid), start + len(grid) + 1
    return Cells(sample.people, cells, sample.weights[:, None], start)  # type: ignore[arg-type]


def nearest(values: Floats, grid: Floats) -> Ints:
    """Each value's nearest point, or one past the last for a blank."""
    return Knots(_midpoints(grid)).locate(values) + np.isnan(values)


def _midpoints(grid: Floats) -> Floats:
    return grid[:-1] / 2 + grid[1:] / 2


class _EvenGrids:
    """As `histograms_of`, but by division, which is several times quicker than a search."""

    def __init__(self, grids: Sequence[Floats]) -> None:
        self._lows = np.array([grid[0] for grid in grids])
        self._steps = np.array([np.ptp(grid[:2]) or 1.0 for grid in grids])
        self._points = np.array([len(grid) for grid in grids], np.int64)
        self._starts = np.cumsum(self._points + 1) - self._points - 1
        edges = (np.append(_midpoints(grid), [np.inf, np.inf]) for grid in grids)
        self._edges = np.concatenate([np.zeros(0), *edges])

    def histograms(self, sample: Sample, values: Floats) -> Cells:
        below = ((values - self._lows) / self._steps).clip(0, self._points - 1)
        cells = self._starts + np.fmin(below, self._points).astype(np.int64)  # a blank is NaN
        cells += values > self._edges[cells]
        return Cells(sample.people, cells, sample.weights[:, None], len(self._edges))


def _even_grids(study: Study) -> tuple[_EvenGrids, _EvenGrids]:
    """For the features, and for `number_tasks`."""
    grids, features = marginal_grids(study), len(study.features)
    return _EvenGrids(grids[:features]), _EvenGrids(grids[features:])


HANDLERS: Handlers = {CountMarginals: marginals, Histograms: histograms}
