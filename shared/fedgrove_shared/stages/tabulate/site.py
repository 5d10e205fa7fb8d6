"""A site's exact sums for Table 1."""

import numpy as np

from fedgrove_shared.arrays import Floats
from fedgrove_shared.privacy.contribution import Cells
from fedgrove_shared.privacy.knots import Knots
from fedgrove_shared.stages.describe.site import histograms_of
from fedgrove_shared.stages.site_data import Sample, SiteData
from fedgrove_shared.stages.stage import Contributions
from fedgrove_shared.stages.tabulate.messages import Tabulate, locating_grids
from fedgrove_shared.stages.tabulate.people import class_counts, stratifier
from fedgrove_shared.study.definition import Study
from fedgrove_shared.variables import Number


def locate(rows: Sample, study: Study) -> Contributions:
    if grids := locating_grids(study):
        columns = _columns(rows, study)
        yield "located", histograms_of(rows, (columns[name] for name in grids), [*grids.values()])


def tabulate(request: Tabulate, rows: Sample, data: SiteData) -> Contributions:
    whole = _terms(request, rows, data.study)
    yield "all", whole
    yield "classes", class_counts(rows, data.study)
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
    names = [*study.feature_names, *study.outcome_columns]
    return dict(zip(names, [*rows.values.T, *rows.outcomes.T], strict=True))


def _terms(request: Tabulate, rows: Sample, study: Study) -> Cells:
    columns = _columns(rows, study)
    ones = np.ones(len(rows))
    cells = [np.zeros(len(rows), np.int64)]
    amounts = [ones]
    for (name, variable, _), span in request.layout(study):
        known = ~np.isnan(columns[name])
        values = np.nan_to_num(columns[name])
        start = span.start
        if not isinstance(variable, Number):
            cells.append(start + known * (1 + values.astype(np.int64)))
            amounts.append(ones)
            continue
        window = request.windows[name]
        z = known * (values - window.centre) / window.half_width
        edges = np.linspace(window.start, window.end, request.bands + 1)
        band = start + 3 + Knots(edges).locate(values, "right")
        cells += [start + known, cells[0] + start + 2, band, band + request.bands + 2]
        amounts += [np.where(known, z, 1), z**2, ones * known, z]
    return Cells(rows.people, np.column_stack(cells), np.column_stack(amounts), request.size(study))
