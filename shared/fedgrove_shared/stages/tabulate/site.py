"""The site's answers to a `describe` run."""

import numpy as np

from fedgrove_shared.arrays import Floats
from fedgrove_shared.privacy.contribution import Cells
from fedgrove_shared.privacy.knots import Knots
from fedgrove_shared.stages.describe.flow import flow_counts
from fedgrove_shared.stages.describe.site import histograms_of
from fedgrove_shared.stages.site_data import Sample, SiteData
from fedgrove_shared.stages.stage import Contributions, Handlers
from fedgrove_shared.stages.tabulate.messages import (
    IN_BAND,
    IN_HEADCOUNT,
    IN_MEAN,
    IN_SQUARE,
    LocateNumbers,
    Tabulate,
    tabulated,
)
from fedgrove_shared.stages.tabulate.people import class_counts, described, stratifier
from fedgrove_shared.study.definition import Study
from fedgrove_shared.variables import Number


def locate(request: LocateNumbers, data: SiteData) -> Contributions:
    rows = described(data)
    grids, columns = request.grids(data.study), _columns(rows, data.study)
    yield "values", histograms_of(rows, map(columns.__getitem__, grids), [*grids.values()])


def tabulate(request: Tabulate, data: SiteData) -> Contributions:
    rows = described(data)
    whole = _terms(request, rows, data.study)
    yield "all", whole
    yield "classes", class_counts(rows, data.study)
    yield from flow_counts(data)
    if data.has_environments:
        yield "environments", whole
    if data.study.report.by_site:
        yield "sites", whole
    for name, cuts in request.cuts.items():
        values = stratifier(name, rows, data.study)[:, None]
        cells = whole.cells + whole.size * (values >= cuts).sum(axis=1, keepdims=True)
        amounts = whole.amounts * ~np.isnan(values)
        yield f"by {name}", Cells(whole.people, cells, amounts, whole.size * (len(cuts) + 1))


def _columns(rows: Sample, study: Study) -> dict[str, Floats]:
    columns = [*rows.values.T, *rows.outcomes.T]
    return {name: columns[position] for name, _, position in tabulated(study)}


def _terms(request: Tabulate, rows: Sample, study: Study) -> Cells:
    columns = _columns(rows, study)
    first = np.zeros(len(rows), np.int64)
    cells, amounts = [first], [first + IN_HEADCOUNT]
    for (name, variable, _), span in request.layout(study):
        known, values, start = ~np.isnan(columns[name]), np.nan_to_num(columns[name]), span.start
        if not isinstance(variable, Number):
            cells.append(start + known * (1 + values.astype(np.int64)))
            amounts.append(first + 1.0)
            continue
        window = request.windows[name]
        z = known * (values - window.centre) / window.reach
        z = z if request.exact else z.clip(-1, 1)
        band = 3 + Knots(window.edges(request.bands)[1:-1]).locate(values, "right")
        # A row's cells rise, with a blank's first, since the gate is quickest with those.
        cells += [start + known, start + known + 1, start + np.where(known, band, 2)]
        amounts += [
            np.where(known, IN_MEAN * z, 1),
            IN_SQUARE * (2 * z**2 - known),
            IN_BAND * known,
        ]
        if request.exact:
            cells.append(start + band + request.bands + 2)
            amounts.append(z)
    weights = 1 if request.exact else rows.weights[:, None]
    terms = np.column_stack(amounts) * weights
    return Cells(rows.people, np.column_stack(cells), terms, request.size(study))


HANDLERS: Handlers = {LocateNumbers: locate, Tabulate: tabulate}
