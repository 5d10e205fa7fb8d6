"""The site's answers to a `describe` run."""

import numpy as np

from fedgrove_shared.arrays import Floats
from fedgrove_shared.memo import reusing_last
from fedgrove_shared.numerics.knots import Knots
from fedgrove_shared.outcomes.life_table import EVENT
from fedgrove_shared.outcomes.survival import SurvivalOutcome
from fedgrove_shared.privacy.contribution import Cells
from fedgrove_shared.stages.describe.flow import flow_counts
from fedgrove_shared.stages.describe.site import class_counts, histograms_of
from fedgrove_shared.stages.site_data import SiteData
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
from fedgrove_shared.variables import Number

_grids = reusing_last(LocateNumbers.grids)


def locate(request: LocateNumbers, data: SiteData) -> Contributions:
    grids, columns = _grids(request, data.study), _columns(data)
    yield "values", histograms_of(data.everyone, map(columns.__getitem__, grids), [*grids.values()])


def tabulate(request: Tabulate, data: SiteData) -> Contributions:
    whole = _terms(request, data)
    yield "all", whole
    yield "classes", class_counts(data)
    yield from flow_counts(data)
    if data.has_environments:
        yield "environments", whole
    if data.study.report.by_site:
        yield "sites", whole
    for name, cuts in request.cuts.items():
        values = _stratifier(name, data)[:, None]
        cells = whole.cells + whole.size * (values >= cuts).sum(axis=1, keepdims=True)
        amounts = whole.amounts * ~np.isnan(values)
        yield f"by {name}", Cells(whole.people, cells, amounts, whole.size * (len(cuts) + 1))


def _columns(data: SiteData) -> dict[str, Floats]:
    columns = [*data.everyone.values.T, *data.everyone.outcomes.T]
    return {name: columns[position] for name, _, position in tabulated(data.study)}


def _terms(request: Tabulate, data: SiteData) -> Cells:
    rows, columns = data.everyone, _columns(data)
    first = np.zeros(len(rows), np.int64)
    cells, amounts = [first], [first + IN_HEADCOUNT]
    for (name, variable, _), span in request.layout(data.study):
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
    return Cells(rows.people, np.column_stack(cells), terms, request.size(data.study))


def _stratifier(name: str, data: SiteData) -> Floats:
    """An outcome's value. For survival, whether the event was seen by the last horizon."""
    outcome = data.study.outcomes[name]
    values = data.everyone.outcomes[:, data.study.column_positions(name)]
    if not isinstance(outcome, SurvivalOutcome):
        return values[:, 0]
    time, status = outcome.follow_up(values)
    return np.where(np.isnan(time), np.nan, (status == EVENT) & (time <= outcome.horizons[-1]))


HANDLERS: Handlers = {LocateNumbers: locate, Tabulate: tabulate}
