"""Table 1, however it was made: from a synopsis, from exact counts, or in a training run."""

from collections.abc import Collection, Mapping
from typing import Literal, NamedTuple

import numpy as np

from fedgrove_shared.metrics.intervals import Estimate
from fedgrove_shared.outcomes.survival import SurvivalOutcome
from fedgrove_shared.study.definition import Study
from fedgrove_shared.synopsis.variables import MAX_FOLLOW_UP
from fedgrove_shared.variables import Declared, Number

QUANTILES = {"q1": 0.25, "median": 0.5, "q3": 0.75}
MOMENTS = ("mean", "sd")
SUMMARIES = (*MOMENTS, *QUANTILES)
EVERYONE = ("", "all")
OTHER_SITES = "(other sites)"


class Line(NamedTuple):
    variable: str
    level: str
    statistic: str


HEADCOUNT = Line("(records)", "", "count")
Column = dict[Line, Estimate | None]
"""A figure is None if it is hidden, or would be mostly noise. Its interval is about the study's own
people, and does not allow for sampling."""


class Tabulated(NamedTuple):
    name: str
    variable: Declared
    owner: str
    """This is the feature or the outcome to which it belongs."""


class Table1(NamedTuple):
    kind: Literal["noisy", "counted", "rounded"]
    """With exact sums a table is counted, or else its counts are rounded to tens."""
    unit: str
    """This is what it counts, in the plural."""
    variables: list[Tabulated]
    overall: Column
    groups: dict[str, dict[str, Column]]
    """Under a heading such as "site", each column is found by its name."""
    small: Mapping[tuple[str, str], Collection[Line]] = {}
    """With exact sums, these are the hidden counts that are marked as small, by a column's heading
    and name. Everyone's are under `EVERYONE`."""


def tabulated(study: Study) -> list[Tabulated]:
    """Return the columns that `describe` tabulates, in the order of the study file."""
    omitted = study.synopsis.omit
    columns = {name: Tabulated(name, one, name) for name, one in study.features.items()}
    for name, family in study.outcomes.items():
        for column, declared in family.columns(name).items() if name not in omitted else ():
            is_time = isinstance(declared, Number) and column not in study.outcomes
            if isinstance(family, SurvivalOutcome) and is_time:
                declared = Number(type="number", range=(0, MAX_FOLLOW_UP * family.horizons[-1]))
            if column == name or column not in columns:
                columns[column] = Tabulated(column, declared, name)
    return [column for column in columns.values() if column.owner not in omitted]


def outcome_heading(name: str) -> str:
    return f"the outcome {name}"


def outcome_strata(study: Study, name: str, cut: float) -> list[str]:
    """Return the names of an outcome's columns. A number's second starts at the `cut`."""
    outcome = study.outcomes[name]
    if isinstance(outcome, SurvivalOutcome):
        return [f"{name} by {outcome.horizons[-1]:g}={seen}" for seen in ("not seen", "yes")]
    if not isinstance(outcome, Number):
        return [f"{name}={level}" for level in outcome.levels]
    below = float(np.nextafter(cut, -np.inf))
    if below == float(f"{below:g}"):
        return [f"{name}<={below:g}", f"{name}>{below:g}"]
    return [f"{name}<{cut:g}", f"{name}>={cut:g}"]
