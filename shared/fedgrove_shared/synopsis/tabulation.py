"""Table 1 from a synopsis. Every cell is read from the same people, so the cells agree."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy

from fedgrove_shared.arrays import Floats, Ints
from fedgrove_shared.errors import UserError
from fedgrove_shared.features.description import declared_subgroups
from fedgrove_shared.metrics.intervals import Estimate
from fedgrove_shared.outcomes.survival import SurvivalOutcome
from fedgrove_shared.spelling import suggestion
from fedgrove_shared.synopsis.cohort import ENVIRONMENT, SITE, Cohort
from fedgrove_shared.synopsis.design import COLUMN_OUTCOMES
from fedgrove_shared.synopsis.grids import cell_edges
from fedgrove_shared.synopsis.population import Dimension, Population
from fedgrove_shared.synopsis.stored import Synopsis
from fedgrove_shared.synopsis.summaries import Frequencies, count_of, in_tens, lines_of, noisiest_of
from fedgrove_shared.synopsis.table import (
    EVERYONE,
    HEADCOUNT,
    MOMENTS,
    QUANTILES,
    SUMMARIES,
    Column,
    Line,
    Table1,
    Tabulated,
    outcome_heading,
    outcome_strata,
    tabulated,
)
from fedgrove_shared.variables import Number

MOST_UNSEEN = 0.05
"""A number has no mean if the noise in one count passes this share of all who have a value. The
first round then saw too little for the second's grid to follow a tail."""
TIME_POINTS = 400
"""Times are summarised on so many of their quantiles."""


class _Split(NamedTuple):
    """This divides people among columns. Someone with a blank is in none of them."""

    heading: str
    names: list[str]
    source: str
    """This is the feature, outcome or setting that decides."""
    cuts: Sequence[float]
    """Each column but the first starts at one of these values."""


def table_one(synopsis: Synopsis, by: Sequence[str] | None = None) -> Table1:
    """Return the table for everyone, and split by each of these.

    By default it is split by environment, site and outcome, as far as the synopsis has them.
    """
    study = synopsis.study
    if by is None:
        outcomes = [name for name in study.outcomes if synopsis.has(name)]
        limit = COLUMN_OUTCOMES if len(synopsis.populations) > 1 else None
        by = [name for name in (ENVIRONMENT, SITE) if synopsis.has(name)] + outcomes[:limit]
    variables = tabulated(study)
    splits = [_Split(EVERYONE[0], [EVERYONE[1]], "", ()), *(_split(synopsis, name) for name in by)]
    sources = [split.source for split in splits if split.source]
    columns: dict[tuple[str, str], Column] = {}
    homes = [synopsis.population_with([*sources, variable.owner]) for variable in variables]
    for population in synopsis.populations:
        here = [one for one, home in zip(variables, homes, strict=True) if home is population]
        if not here:
            continue
        cohort = Cohort({}, population.weights, population.errors)
        for split in splits:
            for name, column in _columns(synopsis, population, cohort, split, here).items():
                columns[split.heading, name] = column | columns.get((split.heading, name), {})

    order = {variable.name: place for place, variable in enumerate(variables)}
    groups: dict[str, dict[str, Column]] = {}
    small = {}
    for (heading, name), column in columns.items():
        lines = sorted(column, key=lambda line: order.get(line.variable, -1))
        column = {line: column[line] for line in lines}
        if synopsis.epsilon is None:
            rounded = in_tens(column)
            small[heading, name] = {line for line in lines if column[line] and not rounded[line]}
            column = rounded
        groups.setdefault(heading, {})[name] = column
    overall = groups.pop(EVERYONE[0])[EVERYONE[1]]
    kind = "noisy" if synopsis.epsilon else "rounded"
    return Table1(kind, synopsis.unit, variables, overall, groups, small)  # type: ignore[arg-type]


def outcome_values(synopsis: Synopsis, population: Population, name: str) -> Floats:
    """Return an outcome's value. For survival, it is whether the event was by the last horizon."""
    outcome = synopsis.study.outcomes[name]
    columns = synopsis.columns_of(population, [name])
    if not isinstance(outcome, SurvivalOutcome):
        return columns[name]
    seen: Floats = columns[outcome.event] * (columns[outcome.time] <= outcome.horizons[-1])
    return seen


def _split(synopsis: Synopsis, name: str) -> _Split:
    study = synopsis.study
    if name in (SITE, ENVIRONMENT):
        synopsis.population_with([name])
        names = synopsis.sites if name == SITE else synopsis.environments
        return _Split(name.strip("()"), [*names], name, range(1, len(names)))
    if name in study.outcomes:
        synopsis.population_with([name])
        is_number = isinstance(study.outcomes[name], Number)
        cut = _middle_cut(synopsis, name) if is_number else 0
        strata = outcome_strata(study, name, cut)
        cuts = [cut] if is_number else range(1, len(strata))
        return _Split(outcome_heading(name), strata, name, cuts)
    feature = study.features.get(name)
    if feature and not isinstance(feature, Number):
        levels = [f"{name}={level}" for level in feature.levels]
        return _Split(name, levels, name, range(1, len(levels)))
    if name in study.population:
        subgroups = [one for one in declared_subgroups(study) if one.attribute == name]
        names_of_subgroups = [f"{name}={subgroup.name}" for subgroup in subgroups]
        starts = [subgroup.low for subgroup in subgroups[1:]]
        return _Split(name, names_of_subgroups, study.population[name].column, starts)
    if feature:
        raise UserError(
            f"{name} is a number, so it cannot head the columns of a table. Give it `cuts` under "
            "[population] in the study file, and split by the name that you give there."
        )
    hint = suggestion(name, [*study.features, *study.outcomes, *study.population])
    raise UserError(f"{name!r} is not a feature, an outcome or a name under [population]{hint}.")


def _middle_cut(synopsis: Synopsis, name: str) -> float:
    """Return the edge between two of a number's cells that comes nearest to halving its people."""
    population = synopsis.population_with([name])
    dimension = population.dimension(name)
    counts = np.bincount(population.cells_of(name), population.weights, dimension.cell_count)[:-1]
    last = int(np.abs(counts.cumsum()[:-1] - counts.sum() / 2).argmin())
    below, above = dimension.points[last : last + 2]
    if below in dimension.ties:
        return float(np.nextafter(below, np.inf))
    edge = float(cell_edges(np.array(dimension.points))[last + 1])
    roundings = (float(f"{edge:.{digits}g}") for digits in range(2, 18))
    plain = np.ceil(edge) if dimension.whole else next(x for x in roundings if below < x <= above)
    return above if above in dimension.ties else float(plain)


def _columns(
    synopsis: Synopsis,
    population: Population,
    cohort: Cohort,
    split: _Split,
    variables: list[Tabulated],
) -> dict[str, Column]:
    places = _places(synopsis, population, split)
    size = len(split.names)
    sources = [name for name in (split.source, f"({split.source})") if name in population.names]
    hidden = sum(population.dimension(name).hidden_blanks[0] for name in sources)
    people, errors = _totals(cohort, places, size + 1, hidden)
    columns: list[Column] = [
        {HEADCOUNT: count_of(people[[place]], errors[[place]], noisiest_of(errors))}
        for place in range(size)
    ]
    unmeasured = synopsis.unmeasured_levels(split.source) if split.source else set()
    for variable in variables:
        dimension = _dimension(population, variable)
        by_row = synopsis.columns_of(population, [variable.owner])[variable.name]
        values, cells = _values(by_row, variable, dimension)
        width = len(values) + 1
        both = np.hypot(hidden, dimension.hidden_blanks[0])
        people, errors = _totals(cohort, places * width + cells, (size + 1) * width, both)
        noisiest = noisiest_of(errors)
        known = people.reshape(-1, width)[:, :-1].sum()
        is_tail_lost = synopsis.band_noise > MOST_UNSEEN * known
        is_time = variable.name != dimension.name
        tidy = dimension.tidied if not is_time or dimension.whole else np.asarray
        for place, column in enumerate(columns):
            span = slice(place * width, (place + 1) * width)
            frequencies = Frequencies(values, people[span], errors[span])
            lines = lines_of(variable, frequencies, tidy, noisiest)
            if most := min(dimension.hidden_blanks[1], people[span].sum()):
                lines[Line(variable.name, "", "missing")] = Estimate(value=0, low=0, high=most)
            if is_tail_lost:
                lines |= {line: None for line in lines if line.statistic in MOMENTS}
            if dimension.is_faint:
                lines |= _unless_ties(lines, dimension)
            if place in unmeasured and variable.owner != split.source:
                lines = dict.fromkeys(lines)
            elif split.source and not isinstance(variable.variable, Number):
                levels = [variable.variable.levels[level] for level in dimension.unscored_levels]
                lines |= {Line(variable.name, level, "count"): None for level in levels}
            column |= lines
    dropped = synopsis.dropped if split.source == SITE else ()
    named = zip(split.names, columns, strict=True)
    return {name: column for name, column in named if name not in dropped}


def _unless_ties(lines: Column, dimension: Dimension) -> Column:
    """Withhold a faint number's summaries, but for a quartile that is surely one of its ties."""
    return {
        line: None
        for line, figure in lines.items()
        if figure and line.statistic in SUMMARIES
        if not (line.statistic in QUANTILES and figure.low == figure.high in dimension.ties)
    }


def _places(synopsis: Synopsis, population: Population, split: _Split) -> Ints:
    """Return each row's column, or one past the last for a blank."""
    if not split.source:
        return np.zeros(len(population.weights), np.int64)
    if split.source in synopsis.study.outcomes:
        values = outcome_values(synopsis, population, split.source)
    else:
        values = synopsis.columns_of(population, [split.source])[split.source]
    places = np.searchsorted(np.array(split.cuts, float), values, "right")
    return np.where(np.isnan(values), len(split.names), places)


def _dimension(population: Population, variable: Tabulated) -> Dimension:
    has_own = variable.name in population.names
    return population.dimension(variable.name if has_own else f"({variable.owner})")


def _values(column: Floats, variable: Tabulated, dimension: Dimension) -> tuple[Floats, Ints]:
    """Return a variable's rising values, and each row's position among them, with blanks last."""
    is_known = ~np.isnan(column)
    if not isinstance(variable.variable, Number):
        values = np.arange(float(len(variable.variable.levels)))
    elif np.isin(column[is_known], dimension.points).all():
        values = np.array(dimension.points)
    else:
        quantiles = np.quantile(column[is_known], np.linspace(0, 1, TIME_POINTS), method="nearest")
        values = np.unique(quantiles.astype(np.float32)).astype(np.float64)
    nearest = np.searchsorted(cell_edges(values)[1:-1], column)
    return values, np.where(is_known, nearest, len(values))


def _totals(cohort: Cohort, places: Ints, size: int, hidden: float) -> tuple[Floats, Floats]:
    """Return the people in each place, and places × draws of their error.

    About so many `hidden` blanks were spread over the other cells, which is an error in each.
    """
    rows = len(places)
    membership = scipy.sparse.csc_array(
        (np.ones(rows, np.float32), places, np.arange(rows + 1)), shape=(size, rows)
    )
    people = np.bincount(places, cohort.weights, size).astype(np.float64)
    errors = np.asarray(membership @ cohort.errors, np.float64)
    signs = np.resize([1.0, -1.0], errors.shape[1])
    return people, errors + np.outer(people / people.sum(), hidden * signs)
