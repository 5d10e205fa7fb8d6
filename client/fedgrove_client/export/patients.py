"""Made-up patients, to check an exported model with where it is installed."""

from datetime import date

import numpy as np
import pandas as pd

from fedgrove_client.program.steps import InputColumn, Program
from fedgrove_shared.arrays import Floats
from fedgrove_shared.variables import Date, Number

PATIENTS = 100
_CANDIDATES = 5000
"""Values drawn apart can put a derived feature out of its range, and such rows are dropped."""
_BLANK_SHARE = 0.1
_LAST_DATE = pd.Timestamp("2020-01-01")
_CENTURY = 36_525


def made_up_patients(program: Program) -> tuple[pd.DataFrame, Floats]:
    """Return cells drawn from the study's ranges, levels and codes, and the program's outputs."""
    random = np.random.default_rng(0)
    sources = program.sources.values()
    values = {source.column: _values(source, random) for source in sources}
    kept = np.flatnonzero(program.evaluate([program.faults], values, _CANDIDATES) == 0)[:PATIENTS]
    values = {column: drawn[kept] for column, drawn in values.items()}
    cells = {source.column: _cells(source, values[source.column], random) for source in sources}
    outputs = program.evaluate([*program.outputs.values()], values, len(kept))
    return pd.DataFrame(cells, range(len(kept))), outputs


def _values(source: InputColumn, random: np.random.Generator) -> Floats:
    """The first row is all blank."""
    variable = source.variable
    if isinstance(variable, Number):
        low, high = variable.range
        places = 2 - int(np.log10(high - low))
        values = random.uniform(low, high, _CANDIDATES).round(max(places, 0)).clip(low, high)
    elif isinstance(variable, Date):
        # As many lie days apart as years, to suit both a stay and an age.
        days = pd.to_timedelta((_CENTURY ** random.random(_CANDIDATES)).round(), "D")
        values = (_LAST_DATE - days).strftime("%Y%m%d").to_numpy().astype(float)
    else:
        values = random.integers(len(variable.levels), size=_CANDIDATES).astype(float)
    values[random.random(_CANDIDATES) < _BLANK_SHARE] = np.nan
    values[0] = np.nan
    return values


def _cells(source: InputColumn, values: Floats, random: np.random.Generator) -> list[str | None]:
    def cell(value: float) -> str | None:
        if np.isnan(value):
            return (None, *source.missing)[random.integers(1 + len(source.missing))]
        if isinstance(source.variable, Number):
            return repr(value).removesuffix(".0")
        if isinstance(source.variable, Date):
            return date.fromisoformat(f"{value:.0f}").isoformat()
        return source.variable.levels[int(value)]

    return [*map(cell, values.tolist())]
