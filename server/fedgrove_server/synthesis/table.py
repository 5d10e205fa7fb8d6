"""A table of made-up people at made-up sites, which passes `check` with the synopsis's study."""

from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedgrove_server.synthesis.conditions import Need, conditions
from fedgrove_server.synthesis.sources import SourceSearch
from fedgrove_server.synthesis.values import cells, tidied
from fedgrove_shared.arrays import Floats
from fedgrove_shared.errors import UserError
from fedgrove_shared.files import storage
from fedgrove_shared.limits import MAX_SYNTHETIC_CELLS, MIN_COUNT
from fedgrove_shared.outcomes.survival import SurvivalOutcome
from fedgrove_shared.small_counts import nearest_tens
from fedgrove_shared.spelling import fold_name
from fedgrove_shared.study.definition import Study
from fedgrove_shared.synopsis.cohort import ENVIRONMENT, SITE
from fedgrove_shared.synopsis.stored import Synopsis

BATCH = (1_000, 100_000)
"""People are drawn at least and at most so many at a time."""
LEAST_VALID = 0.05
"""If a smaller share of the people who are drawn meets the study's rules, there is no table."""
MOST_UNMATCHED = 0.02
"""A variable is named if a larger share of the rows miss what was drawn for it."""

Cells = dict[str, NDArray[Any]]


@dataclass(frozen=True)
class SyntheticTable:
    rows: int
    columns: Cells
    site_column: str
    environments: dict[str, list[str]]
    """These are the made-up sites of each of the study's environments that has people."""
    notes: list[str]
    """These say how to read any such table."""
    warnings: list[str]
    """These say where this one falls short of the synopsis."""


def require_csv(out: Path, overwrite: bool) -> None:
    if out.suffix.lower() != ".csv":
        raise UserError(f"{out}: made-up people are written as CSV, so end the name in .csv.")
    storage.require_free(out, (), overwrite)


def synthetic_table(synopsis: Synopsis, rows: int | None = None, seed: int = 0) -> SyntheticTable:
    """Return so many people, or about as many as the study has."""
    study = synopsis.study
    rows = max(int(nearest_tens(synopsis.people)), MIN_COUNT) if rows is None else rows
    most = MAX_SYNTHETIC_CELLS // (len(study.variables) + len(study.columns.roles) + 1)
    if not 1 <= rows <= most:
        raise UserError(f"The number of rows must be from 1 to {most:,} for this study.")
    if seed < 0:
        raise UserError("The seed cannot be negative.")

    random = np.random.default_rng(seed)
    values, unmatched = _people(synopsis, rows, random)
    variables = {name: cells(values[name], variable) for name, variable in study.variables.items()}
    variables |= _undeclared_rules(study, rows)
    roles = study.columns
    taken = [*variables, *study.derived, *roles.roles.values()]
    marker = _free_name("synthetic", taken)

    columns: Cells = {marker: np.ones(rows, int)}
    for key in filter(None, (roles.id, roles.group)):
        columns[key] = np.arange(1, rows + 1)
    sites, environments = _places(synopsis, values, rows, random)
    site_column = roles.site or _free_name("site", taken)
    columns[site_column] = sites
    members = {}
    if environments is not None:
        columns[_free_name("environment", taken)] = environments
        named = sorted(set(environments) & set(study.environments))
        members = {name: sorted(set(sites[environments == name])) for name in named}
    # A declared variable keeps its own cells, even if it also says who a row is.
    columns |= {
        name: column
        for name, column in variables.items()
        if name not in columns or name in study.features
    }
    warnings = [
        f"In {share:.0%} of the rows, no inputs were found that give {name} as the synopsis has "
        "it. Do not rely on what involves it."
        for name, share in unmatched.items()
        if share > MOST_UNMATCHED
    ]
    notes = [*_notes(synopsis, marker)]
    return SyntheticTable(rows, columns, site_column, members, notes, warnings)


def _people(
    synopsis: Synopsis, rows: int, random: np.random.Generator
) -> tuple[dict[str, Floats], dict[str, float]]:
    """Return valid people, and by name the share of them who miss each condition that may be.

    Numbers are spread between the synopsis's points, so a few people fall outside `[cohort] where`.
    Others are drawn in their place.
    """
    study = synopsis.study
    survival = (
        outcome for outcome in study.outcomes.values() if isinstance(outcome, SurvivalOutcome)
    )
    horizons = [horizon for outcome in survival for horizon in outcome.horizons]
    batches = []
    misses: Counter[str] = Counter()
    count = 0
    while count < rows:
        drawn = synopsis.draw(int(np.clip(rows - count, *BATCH)), random)
        for name in drawn.keys() & study.variables.keys():
            drawn[name] = tidied(drawn[name], study.variables[name], keep=horizons)
        rules = list(conditions(study, drawn))
        values, gaps = SourceSearch(study, drawn, rules, random).solve()
        broken = (gaps != 0) & [rule.need != Need.FAITHFUL for rule in rules]
        valid = np.flatnonzero(~broken.any(axis=1))
        if len(valid) < LEAST_VALID * len(gaps):
            raise UserError(
                f"No table was written, since hardly any made-up people could be found who meet "
                f"the study's rule for {rules[broken.sum(axis=0).argmax()].name!r}."
            )
        valid = valid[: rows - count]
        batches.append({name: column[valid] for name, column in (drawn | values).items()})
        for rule, missed in zip(rules, np.count_nonzero(gaps[valid], axis=0), strict=True):
            misses[rule.name] += missed
        count += len(valid)
    people = {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}
    return people, {name: missed / rows for name, missed in misses.items()}


def _undeclared_rules(study: Study, rows: int) -> Cells:
    """Return the columns that only `[cohort]` names, filled so that everyone meets its rules."""
    codes = dict.fromkeys(study.cohort.complete, "made up")
    codes |= {name: accepted[0] for name, accepted in study.cohort.only.items()}
    return {
        name: np.full(rows, code, object)
        for name, code in codes.items()
        if name not in study.variables and name not in study.derived
    }


def _places(
    synopsis: Synopsis, values: dict[str, Floats], rows: int, random: np.random.Generator
) -> tuple[NDArray[Any], NDArray[Any] | None]:
    """Return each person's made-up site, and their environment if the synopsis has those.

    With `by_site` each site stands for a real one, under a shuffled number. Otherwise people are
    dealt at random to as many sites as their environment, or the study, has.
    """
    environments = values[ENVIRONMENT].astype(int) if ENVIRONMENT in values else None
    if SITE in values:
        sites = random.permutation(len(synopsis.sites))[values[SITE].astype(int)]
    elif environments is not None:
        members = synopsis.study.environments
        unlisted = len(set(synopsis.sites).difference(*members.values()))
        sizes = np.array(
            [len(members[name]) if name in members else unlisted for name in synopsis.environments]
        ).clip(1)
        sites = (sizes.cumsum() - sizes)[environments] + random.integers(sizes[environments])
    else:
        sites = random.integers(max(len(synopsis.sites), 1), size=rows)
    names = np.array([f"made-up site {site + 1}" for site in range(sites.max() + 1)], object)
    if environments is None:
        return names[sites], None
    return names[sites], np.array(synopsis.environments, object)[environments]


def _free_name(name: str, taken: Collection[str]) -> str:
    """Return the name, or if the study has a column that would be read as it, a numbered one."""
    folded = set(map(fold_name, taken))
    choices = (name, *(f"{name}_{number}" for number in range(2, len(folded) + 3)))
    return next(choice for choice in choices if fold_name(choice) not in folded)


def _notes(synopsis: Synopsis, marker: str) -> Iterator[str]:
    study = synopsis.study
    yield f"The column {marker!r} marks every row. Use the table to rehearse, and not to report."
    yield (
        "Intervals computed from it are too narrow, since they allow for neither the synopsis's "
        "noise nor its approximation. `fedgrove explore` gives intervals that do."
    )
    yield "Interactions and curves that [synopsis] does not declare will seem absent."
    if omitted := [name for name in (*study.features, *study.outcomes) if not synopsis.has(name)]:
        yield f"The synopsis left out {', '.join(omitted)}, so the table says nothing true of them."
    if study.inputs:
        yield "Inputs are made up only to fit [derived] and [cohort], and are otherwise blank."
    if study.columns.group and study.columns.group not in study.features:
        yield f"Each row has a {study.columns.group} of its own."
    if study.environments:
        yield "The sites are made up, so `check` will warn that [environments] does not list them."
    if synopsis.epsilon is None:
        yield (
            "The synopsis has exact sums, so these rows carry no guarantee of privacy. Keep them "
            "confidential, as you do the synopsis."
        )
