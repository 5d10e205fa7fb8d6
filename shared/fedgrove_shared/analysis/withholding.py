"""What an analysis with exact sums may not give, since it would describe 1 to 9 people."""

from dataclasses import replace
from itertools import combinations, product

import numpy as np

from fedgrove_shared.analysis.census import Census
from fedgrove_shared.analysis.results import GroupEffects, Result
from fedgrove_shared.analysis.terms import FormulaModel, NoResultError
from fedgrove_shared.arrays import Flags, Floats
from fedgrove_shared.features.formula_design import Coefficient
from fedgrove_shared.limits import MIN_COUNT, ROWS_PER_TERM
from fedgrove_shared.methods.regression.coefficients import Status
from fedgrove_shared.reporting.titles import title_in_sentence
from fedgrove_shared.small_counts import SLACK, is_small
from fedgrove_shared.study.definition import Study


def near_copies(study: Study, overlaps: Floats) -> dict[int, str]:
    """Return why each analysis that would single out 1 to 9 people has no result, by position.

    Results subtract as their people do. With G the overlaps of some sets of people, the sum or
    difference c of up to three of them holds cᵀ·G·c people. The sets are everyone, those who meet
    each `where`, and those analysed for one outcome. Of two analyses, the earlier is kept.
    """
    reasons = {}
    chosen = {0: "the whole study"}
    analysed: dict[str, dict[int, str]] = {}
    for position, analysis in enumerate(study.protocol):
        meeting = 1 + 2 * position
        alike = analysed.setdefault(analysis.formula.outcome, {})
        near_where = _near(overlaps, meeting, chosen)
        near_analysed = _near(overlaps, meeting + 1, alike)
        if near_where is not None and not near_where:
            reasons[position] = f"Its `where` holds for fewer than {MIN_COUNT} people."
        elif near_where:
            reasons[position] = (
                f"Its `where` differs by fewer than {MIN_COUNT} people from "
                f"{' with '.join(near_where)}, so the results together would describe those few. "
                "Change it by more, or not at all."
            )
        elif near_analysed:
            reasons[position] = (
                f"Its people differ by fewer than {MIN_COUNT} from those of "
                f"{' with '.join(near_analysed)}, so the results together would describe those "
                'few. Give both the same people, with `where` or with missing = "impute".'
            )
        else:
            chosen[meeting] = alike[meeting + 1] = f"the analysis {analysis.name}"
    return reasons


def _near(overlaps: Floats, new: int, earlier: dict[int, str]) -> list[str] | None:
    """Return the names of the fewest earlier sets that leave a few people of the new one."""
    for count in range(3):
        signs = np.array([(1, *others) for others in product((1, -1), repeat=count)])
        for others in combinations(earlier, count):
            block = overlaps[np.ix_((new, *others), (new, *others))]
            if is_small((signs @ block * signs).sum(axis=1)).any():
                return [earlier[other] for other in others]
    return None


def require_enough_people(census: Census) -> None:
    name = census.analysis.formula.outcome
    outcome = title_in_sentence(census.study, name)
    kind = census.study.outcomes[name].type
    if census.people < MIN_COUNT:
        raise NoResultError(
            f"Fewer than {MIN_COUNT} people have a record of {outcome}, and all else that the "
            "analysis needs."
        )
    if kind in ("binary", "ordinal") and census.people - census.outcome_levels.max() < MIN_COUNT:
        raise NoResultError(f"Fewer than {MIN_COUNT} people differ from the rest in {outcome}.")
    if census.events < MIN_COUNT:
        what = "its event" if kind == "survival" else "more than the least of it"
        raise NoResultError(f"The outcome is {outcome}, and fewer than {MIN_COUNT} have {what}.")


def require_small_model(census: Census, model: FormulaModel) -> None:
    terms = 1 + model.width + model.equation.further_terms
    if census.people < ROWS_PER_TERM * terms:
        raise NoResultError(
            f"With exact sums, a model of {terms} terms needs at least {ROWS_PER_TERM * terms} "
            "people, or its sums could give their records away. Use fewer terms."
        )


def rests_on_a_few(census: Census, model: FormulaModel, intercepts: int) -> Flags:
    """Say of so many intercepts, and then of each coefficient, whether it must be hidden."""
    design = model.design
    coefficients = [Coefficient("", (), {})] * intercepts + list(design.coefficients)
    counts = [[census.count(cell) for cell in design.compared_cells(one)] for one in coefficients]
    is_few = np.array([is_small(np.array(of_cells)).any() for of_cells in counts])
    is_few[:intercepts] |= census.leaves_out_a_few
    if model.terms.cuts and intercepts:
        levels = census.outcome_levels[census.outcome_levels > SLACK]
        is_few[:intercepts] |= is_small(levels[:-1]) | is_small(levels[1:])
    return is_few


def without_complements(effects: list[GroupEffects], census: Census) -> list[GroupEffects]:
    """Return the effects, less each mean from which subtraction would give a small count.

    An arm's events are Table 1's less the other arms'. Where means are plain sums, a subgroup's are
    everyone's less the other subgroups', and those of the people left out are Table 1's less all.
    """

    def has_a_few(group: GroupEffects) -> bool:
        return any((arms.statuses == Status.TOO_FEW).any() for arms in group.means)

    hides_subgroups = census.has_plain_means and any(map(has_a_few, effects[1:]))
    kept = []
    for group in effects:
        is_hidden = census.leaves_out_a_few or (hides_subgroups and bool(group.title))
        means = [
            arms._replace(hides_levels=is_hidden or bool((arms.statuses == Status.TOO_FEW).any()))
            for arms in group.means
        ]
        kept.append(group._replace(means=means))
    return kept


def at_most(result: Result, everyone: float) -> Result:
    """Return the result, with no count rounded up past the number that Table 1 shows."""
    if result.fit is None:
        return result
    counts = result.fit.counts
    too_many = (name for name, count in counts._asdict().items() if (count or 0) > everyone)
    counts = counts._replace(**dict.fromkeys(too_many, everyone))
    return result._replace(fit=replace(result.fit, counts=counts))
