"""Rows of no real person, which depend on the study alone and stand in for a site's own."""

import numpy as np
import pandas as pd
import pyarrow as pa

from fedgrove_client.tables import spill
from fedgrove_client.tables.rows import Rows
from fedgrove_shared.arrays import Floats, Ints
from fedgrove_shared.outcomes.survival import SurvivalOutcome
from fedgrove_shared.study.definition import Study
from fedgrove_shared.variables import Declared, Number

ODD_SHARE = 0.1
"""This share of cells is blank, and this share of numbers is at an end of their range."""
ROWS_PER_PERSON = 2
"""A person has this many rows on average, in a study with a `group`."""


def made_up_rows(study: Study, count: int, random: np.random.Generator) -> Rows:
    """Return independent values over each variable's whole range, nearly all with an outcome."""
    features = (_column(study.features[name], count, random) for name in study.feature_names)
    people = _people(study, count, random)
    keys = random.integers(2**64, size=count, dtype=np.uint64)
    ids = spill.gather_text(pa.array(np.arange(count)[batch]) for batch in spill.batches(count))
    return Rows(
        ids=pd.array(ids, "str"),
        values=spill.stack(features, count, len(study.features)),
        outcomes=_outcomes(study, count, random),
        split_keys=keys[people],
        exclusions=np.zeros(count, np.int64),
    )


def _people(study: Study, count: int, random: np.random.Generator) -> Ints:
    if study.columns.group:
        return random.integers(count // ROWS_PER_PERSON + 1, size=count)
    return np.arange(count)


def _column(variable: Declared, count: int, random: np.random.Generator) -> Floats:
    if isinstance(variable, Number):
        low, high = variable.range
        place = random.uniform(-ODD_SHARE / 2, 1 + ODD_SHARE / 2, count).clip(0, 1)
        values = low * (1 - place) + high * place
    else:
        values = random.integers(len(variable.levels), size=count).astype(float)
    return np.where(random.random(count) < ODD_SHARE, np.nan, values)


def _outcomes(study: Study, count: int, random: np.random.Generator) -> Floats:
    columns = {
        name: _column(variable, count, random) for name, variable in study.outcome_columns.items()
    }
    for name, outcome in study.outcomes.items():
        if isinstance(outcome, SurvivalOutcome) and outcome.time not in study.outcomes:
            # A time declares no range, so it is drawn about the last horizon.
            columns[outcome.time] = random.exponential(outcome.horizons[-1], count)
        if isinstance(outcome, SurvivalOutcome) and outcome.entry:
            columns[outcome.entry] = columns[outcome.time] * random.uniform(-1, 1, count).clip(0)
        values = np.column_stack([columns[column] for column in outcome.columns(name)])
        for column, rows, _ in outcome.contradictions(name, values):
            columns[column][rows] = np.nan
    return spill.stack(columns.values(), count, len(columns))
