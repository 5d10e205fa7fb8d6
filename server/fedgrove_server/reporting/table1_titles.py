"""The headings of Table 1's rows and columns, in the study's own words and units.

A `Table1` is keyed by names and codes, such as `RCONSC=D`, which `table1.csv` keeps.
"""

import math

from fedgrove_shared.amounts import amount
from fedgrove_shared.features.description import declared_subgroups
from fedgrove_shared.outcomes.count import CountOutcome
from fedgrove_shared.outcomes.survival import SurvivalOutcome
from fedgrove_shared.reporting import titles
from fedgrove_shared.study.definition import Study
from fedgrove_shared.synopsis.table import Tabulated, outcome_heading, outcome_strata
from fedgrove_shared.variables import Number

NOT_SEEN = "not seen"
"""This is said of an event that had not happened by a horizon, or by the end of follow-up."""
_COMPARISONS = {"<=": "{} or less", ">=": "{} or more", "<": "under {}", ">": "over {}"}


def row_title(study: Study, tabulated: Tabulated) -> str:
    """Return a variable's title with its unit. An outcome's further columns say what they are."""
    name, variable, owner = tabulated
    outcome = study.outcomes.get(owner)
    title = titles.title_of(study, owner)
    if isinstance(outcome, CountOutcome) and name != owner:
        return f"{title}: {outcome.exposure_words}"
    if not isinstance(outcome, SurvivalOutcome):
        return titles.heading_of(study, name)
    if variable.label and name != outcome.competing:
        return variable.label
    unit = f" ({outcome.unit})" if outcome.unit else ""
    roles = {
        outcome.time: f"time to the event or end of follow-up{unit}",
        outcome.entry: f"time of entry{unit}",
        outcome.event: "event during follow-up",
        outcome.competing: f"competing event ({titles.title_in_sentence(study, name)})",
    }
    return f"{title}: {roles[name]}"


def split_title(study: Study, heading: str) -> str:
    """Return the words for what a table's columns divide people by."""
    if name := _outcome_named(study, heading):
        outcome = study.outcomes[name]
        title = titles.title_of(study, name)
        if isinstance(outcome, SurvivalOutcome):
            return f"{title} by {outcome.time_words(outcome.horizons[-1])}"
        return title
    if heading in study.population and heading not in study.features:
        return titles.attribute_title(study, heading)
    return titles.title_of(study, heading)


def column_title(study: Study, heading: str, column: str) -> str:
    """Return a column's title, such as "Conscious state: drowsy". A site keeps its name."""
    if name := _outcome_named(study, heading):
        words = _stratum_words(study, name, column)
    else:
        words = _group_words(study, heading).get(column, "")
    return f"{split_title(study, heading)}: {words}" if words else column


def _outcome_named(study: Study, heading: str) -> str | None:
    return next((name for name in study.outcomes if outcome_heading(name) == heading), None)


def _stratum_words(study: Study, name: str, column: str) -> str:
    """Return the words for one of an outcome's `outcome_strata`."""
    outcome = study.outcomes[name]
    if isinstance(outcome, Number):
        comparison = column.removeprefix(name)
        sign = next(sign for sign in _COMPARISONS if comparison.startswith(sign))
        cut = float(comparison.removeprefix(sign))
        if isinstance(outcome, CountOutcome):
            cut = math.floor(cut) if sign in ("<=", ">") else math.ceil(cut)
            if (sign, cut) in (("<=", 0), ("<", 1)):
                return "none"
            if (sign, cut) in ((">", 0), (">=", 1)):
                return "1 or more"
        if sign == "<=" and cut == outcome.range[0]:
            return amount(cut, outcome.unit)
        return _COMPARISONS[sign].format(amount(cut, outcome.unit))
    words = getattr(outcome, "level_words", (NOT_SEEN, "yes"))
    return words[outcome_strata(study, name, 0).index(column)]


def _group_words(study: Study, name: str) -> dict[str, str]:
    """Return the words for a feature's levels, or a population's subgroups, by their columns."""
    levels = getattr(study.features.get(name), "levels", ())
    of_levels = {f"{name}={level}": titles.level_title(study, name, level) for level in levels}
    return of_levels or {
        f"{name}={subgroup.name}": titles.subgroup_words(study, subgroup)
        for subgroup in declared_subgroups(study)
        if subgroup.attribute == name
    }
