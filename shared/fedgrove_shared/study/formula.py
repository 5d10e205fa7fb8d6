"""A regression's formula, checked against a study. It is parsed, and never evaluated."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

from fedgrove_shared.errors import UserError
from fedgrove_shared.outcomes import Outcome
from fedgrove_shared.spelling import suggestion
from fedgrove_shared.study.formula_syntax import Factor, Term, read_formula
from fedgrove_shared.variables import Declared, Feature, Input, Number

__all__ = ["MODEL_NAMES", "Declarations", "Factor", "Formula", "Term", "parse_formula"]

MODEL_NAMES = {
    "binary": "logistic regression",
    "ordinal": "proportional odds regression",
    "number": "linear regression",
    "count": "Poisson regression",
    "survival": "Cox regression",
}
"""The outcome's type chooses the model."""


class Declarations(Protocol):
    """This is what a formula needs to know of a `Study`."""

    @property
    def features(self) -> dict[str, Feature]: ...

    @property
    def outcomes(self) -> dict[str, Outcome]: ...

    @property
    def inputs(self) -> dict[str, Input]: ...

    @property
    def derived(self) -> dict[str, str]: ...

    @property
    def outcome_columns(self) -> dict[str, Declared]: ...


@dataclass(frozen=True)
class Formula:
    """This is an outcome and its terms. Every interaction has the terms that it is made of."""

    text: str
    outcome: str
    terms: tuple[Term, ...]
    """Main effects come first, and then each order of interaction, as written."""

    @property
    def variables(self) -> tuple[str, ...]:
        """Return the names on the right, once each."""
        return tuple(dict.fromkeys(factor.name for term in self.terms for factor in term))

    @property
    def splines(self) -> dict[str, int]:
        """Return the degrees of freedom of each number that has a spline."""
        factors = (factor for term in self.terms for factor in term)
        return {factor.name: factor.degrees for factor in factors if factor.is_spline}

    def crosses(self, first: str, second: str) -> bool:
        """Return whether some interaction holds both of these variables."""
        return any({first, second} <= {factor.name for factor in term} for term in self.terms)


def parse_formula(
    text: str, study: Declarations, others: Mapping[str, str] | None = None
) -> Formula:
    """Return the formula, or raise a `UserError` that says how to mend it.

    `others` holds words that may name a category which is no feature, such as `site`, each with the
    name that the formula then gives it. A variable of the study's own comes first.
    """
    outcome, written = read_formula(text)
    _check_outcome(outcome, study)
    _check_margins(written)
    terms = tuple(
        tuple(_resolved(factor, study, others or {}) for factor in term) for term in written
    )
    return Formula(" ".join(text.split()), outcome, terms)


def _check_outcome(name: str, study: Declarations) -> None:
    if name in study.outcomes:
        return
    owners = [key for key, outcome in study.outcomes.items() if name in outcome.columns(key)]
    hint = f" (did you mean {owners[0]!r}?)" if owners else suggestion(name, study.outcomes)
    raise UserError(
        f"{name!r} is not an outcome{hint}. The left of the formula is one of: "
        f"{', '.join(study.outcomes)}."
    )


def _resolved(factor: Factor, study: Declarations, others: Mapping[str, str]) -> Factor:
    name = factor.name
    if name not in study.features:
        if name in study.outcomes or name in study.outcome_columns:
            raise UserError(f"{name!r} belongs to an outcome, so it cannot be on the right of ~.")
        if name in study.inputs or name in study.derived:
            raise UserError(f"{name!r} is not under [features], so a formula cannot use it.")
        if name not in others:
            hint = suggestion(name, [*study.features, *others])
            raise UserError(f"The formula names {name!r}, which is not a feature{hint}.")
    if factor.is_spline and not isinstance(study.features.get(name), Number):
        raise UserError(f"{name!r} is not a number, so it cannot have a spline.")
    return factor if name in study.features else replace(factor, name=others[name])


def _check_margins(terms: Sequence[Term]) -> None:
    """Require each interaction's lower terms, without which a reference level would change the fit.

    A spline holds its number's straight line, so `spline(age, 4) + sex + age:sex` is complete.
    """
    by_names: dict[frozenset[str], Term] = {}
    for term in terms:
        earlier = by_names.setdefault(frozenset(factor.name for factor in term), term)
        if earlier != term:
            raise UserError(
                f"The formula has both {_written(earlier)} and {_written(term)}. Keep one: a "
                "spline holds the straight line too."
            )
    for term in terms:
        for left_out in term if len(term) > 1 else ():
            lower = tuple(factor for factor in term if factor != left_out)
            present = by_names.get(frozenset(factor.name for factor in lower), ())
            splines = {factor for factor in lower if factor.is_spline}
            if not present or not splines <= set(present):
                raise UserError(
                    f"The formula has {_written(term)} without {_written(lower)}. Add it, or "
                    "write * in place of : for an interaction with its main effects."
                )


def _written(term: Term) -> str:
    return ":".join(
        f"spline({factor.name}, {factor.degrees})" if factor.is_spline else factor.name
        for factor in term
    )
