"""Starting a protocol from an earlier synopsis: whether it fits, and what the noise will cost."""

from collections.abc import Collection, Iterator

import numpy as np

from fedgrove_shared.analysis.noisy import budget_shares, gradient_noise, previews_of
from fedgrove_shared.analysis.preview import Preview
from fedgrove_shared.errors import UserError
from fedgrove_shared.methods.regression.noisy.survey import upper_quartile_length
from fedgrove_shared.privacy.accountant import epsilon_of, mu_of
from fedgrove_shared.protocol.plan import Plan
from fedgrove_shared.study.definition import Study
from fedgrove_shared.synopsis.stored import Synopsis

DEFAULT_EPSILON = 1.0
TOO_WIDE = 2.0
"""An interval that is so many times as wide is as if three quarters of the people were lost."""
WITHOUT = "Leave out --synopsis, or run `describe` again."


def study_on(synopsis: Synopsis, study: Study, sites: Collection[str]) -> Study:
    """Return the study with its ε, unless the synopsis is of other people or other variables."""
    if not study.privacy.noise:
        raise UserError("With exact sums the analyses need no synopsis. Leave out --synopsis.")
    if synopsis.epsilon is None:
        raise UserError(
            "That synopsis has exact sums, so a run that started from it would have no guarantee. "
            f"{WITHOUT}"
        )
    measured = set(synopsis.sites) - set(synopsis.dropped)
    if others := sorted(measured ^ set(sites)):
        raise UserError(f"The synopsis and this run differ in the site {others[0]}. {WITHOUT}")
    if _people(synopsis.study) != _people(study):
        raise UserError(f"The synopsis has another [cohort] or `group` than this study. {WITHOUT}")
    for analysis in study.protocol:
        for name in sorted(analysis.variables(study)):
            if not synopsis.has(name) or _meaning(name, synopsis.study) != _meaning(name, study):
                raise UserError(
                    f"[[analysis]] {analysis.name}: the synopsis did not measure {name} as this "
                    f"study declares it. {WITHOUT}"
                )
    if "epsilon" in study.privacy.model_fields_set:
        return study
    privacy = study.privacy.model_copy(update={"epsilon": DEFAULT_EPSILON})
    return study.model_copy(update={"privacy": privacy})


def widenings(plan: Plan, synopsis: Synopsis) -> dict[str, float]:
    """Return about how many times as wide as with exact sums each analysis's intervals will be.

    It is infinite for an analysis whose people the synopsis cannot tell from none.
    """
    previews, _ = previews_of(plan, synopsis)
    shares = budget_shares(previews)
    return {
        analysis.name: _widening(previews[position], gradient_noise(plan, shares[position]))
        if position in previews
        else np.inf
        for position, analysis in enumerate(plan.study.protocol)
    }


def shortfalls(plan: Plan, widening: dict[str, float]) -> Iterator[str]:
    """Yield a warning for each analysis that the plan's ε would serve badly."""
    assert plan.epsilon
    for name, factor in widening.items():
        if np.isinf(factor):
            yield f"Warning: {name} has too few people to be told from the synopsis's noise."
        elif factor > TOO_WIDE:
            # The noise's part of the variance falls as 1 ÷ μ².
            needed = epsilon_of(mu_of(plan.epsilon) * np.sqrt((factor**2 - 1) / (TOO_WIDE**2 - 1)))
            yield (
                f"Warning: ε = {plan.epsilon:g} is too little for {name}. Its intervals would be "
                f"about {factor:.1f} times as wide as with exact sums. To bring that to "
                f"{TOO_WIDE:g}, set epsilon = {np.ceil(10 * needed) / 10:g} under [privacy], or "
                "run fewer analyses or terms."
            )


def _widening(preview: Preview, noise: float) -> float:
    """Return √(1 + (σ·c·L)² ÷ M), for the noise σ·c·L in a gradient of sampling variance M."""
    model = preview.model
    description = preview.description
    moments = description.moments(model.study)
    variance = (moments.known * moments.variances)[list(model.equation.tasks)]
    sampling = variance.max() if model.terms.cuts else variance.sum()
    length = upper_quartile_length(model.width)
    bound = model.equation.first_residual_bound(description, noise * length)
    return float(np.sqrt(1 + (noise * bound * length) ** 2 / sampling))


def _people(study: Study) -> object:
    rules = study.derivation.needed_for(study.derivation.criteria_columns)
    return study.cohort, study.columns.group, {name: study.derived.get(name) for name in rules}


def _meaning(name: str, study: Study) -> object:
    """Return all that fixes a variable's values, which its label does not."""
    variable = (study.features | study.outcomes).get(name)
    columns = study.outcomes[name].columns(name) if name in study.outcomes else [name]
    derived = {used: study.derived.get(used) for used in study.derivation.needed_for(columns)}
    return variable and variable.model_dump(exclude={"label", "unit"}), derived
