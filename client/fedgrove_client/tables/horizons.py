"""Noticing horizons that the follow-up in a table cannot inform."""

from collections.abc import Iterator, Sequence

import numpy as np

from fedgrove_client.tables.findings import Findings, Problem, some
from fedgrove_client.tables.rows import Rows
from fedgrove_shared.outcomes.delayed_entry import COUNT_FROM_ENTRY, TOO_FEW_CELLS
from fedgrove_shared.outcomes.survival import SurvivalOutcome
from fedgrove_shared.study.definition import Study


def check_horizons(
    place: str, study: Study, sites: Sequence[Rows], findings: Findings, *, is_whole_study: bool
) -> None:
    """A whole study's problem is only a warning at one site, as others may make up for it."""
    for name, outcome in study.outcomes.items():
        if not isinstance(outcome, SurvivalOutcome):
            continue
        positions = study.column_positions(name)
        earliest = np.inf
        longest = -1.0
        for rows in sites:
            cells = rows.outcomes[:, positions]
            longest = np.fmax.reduce(outcome.follow_up(cells)[0], initial=longest)
            if outcome.entry:
                spells = outcome.spells(cells)
                earliest = spells.entry[spells.known].min(initial=earliest)

        key = f"[outcomes] {name}.horizons"
        for fault, remedy in _past_follow_up(outcome, earliest, longest):
            if is_whole_study:
                findings.problems.append(Problem(place, f"{key}: {fault}. {remedy}"))
            else:
                findings.warnings.append(
                    f"{place}: {key}: {fault}. Only other sites can inform it."
                )
        if horizon := _horizon_just_after(outcome, earliest):
            findings.warnings.append(
                f"{place}: {key}: no one here enters until {earliest:g}. If no one does elsewhere, "
                f"that is too near to {horizon:g} for a risk by then, and later risks are counted "
                f"from {horizon:g}. {COUNT_FROM_ENTRY}"
            )


def _past_follow_up(
    outcome: SurvivalOutcome, earliest: float, longest: float
) -> Iterator[tuple[str, str]]:
    """Each fault, with its remedy."""
    if late := [f"{horizon:g}" for horizon in outcome.horizons if horizon > longest >= 0]:
        yield (
            f"no one is followed to {some(late)}, since the longest {outcome.time} is {longest:g}",
            "Lower it, or check the unit of time.",
        )
    if outcome.horizons[-1] <= earliest < np.inf:
        yield (
            f"no one enters before {outcome.horizons[-1]:g}, since the earliest {outcome.entry} is "
            f"{earliest:g}",
            f"Horizons are on the scale of {outcome.time}, and are not counted from each entry.",
        )


def _horizon_just_after(outcome: SurvivalOutcome, earliest: float) -> float | None:
    """The horizon, if any, whose interval has too few cells left after the earliest entry."""
    edges = outcome.edges
    next_edges = edges[edges > earliest][:TOO_FEW_CELLS]
    near = (horizon for horizon in outcome.horizons if np.isclose(next_edges, horizon, 1e-12).any())
    return next(near, None)
