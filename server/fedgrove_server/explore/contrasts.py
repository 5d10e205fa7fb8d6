"""A regression's terms as the comparisons that a paper reports, such as "per 10 years".

Each is a linear combination c·β of the coefficients, with the variance cᵀ·V·c. A factor's part of c
is the difference that the comparison makes to its columns: 1 for a level, the step for a number,
and B(x) − B(x₀) for a spline with the basis B. An interaction's c is the Kronecker product of its
factors' parts, so its ratio is for all of their steps at once.
"""

import math
from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

import numpy as np

from fedgrove_server.explore import vocabulary
from fedgrove_server.explore.coefficients import FittedTerms
from fedgrove_server.explore.figures import Figure, Measure
from fedgrove_shared.amounts import amount
from fedgrove_shared.arrays import Floats
from fedgrove_shared.estimation.splines import natural_spline
from fedgrove_shared.features.formula_design import FormulaDesign
from fedgrove_shared.reporting import titles
from fedgrove_shared.reporting.cells import listed
from fedgrove_shared.study.definition import Study
from fedgrove_shared.study.formula import Factor, Term
from fedgrove_shared.variables import Number


class Contrast(NamedTuple):
    term: Term
    words: str
    """These say in a table what is compared."""
    phrase: str
    """This says the same of a main effect in a sentence. A term for blanks has none."""
    figure: Figure


class _Part(NamedTuple):
    """This is one comparison within one factor."""

    words: str
    phrase: str
    weights: Floats
    """There is one for each of the factor's columns."""


def contrasts_of(study: Study, fitted: FittedTerms, measure: Measure) -> list[Contrast]:
    design = fitted.design
    contrasts = []
    for term in design.formula.terms:
        coefficients = fitted.coefficients.items()
        positions = [position for position, column in coefficients if column.term == term]
        condition = _condition(study, design, term)
        for parts in product(*(_parts(study, design, factor) for factor in term)):
            weights = np.zeros(len(fitted.terms))
            of_factors = (part.weights for part in parts)
            weights[positions] = [math.prod(each) for each in product(*of_factors)]
            words = " × ".join(part.words for part in parts) + condition
            figure = _figure(fitted, weights, measure)
            contrasts.append(Contrast(term, words, parts[0].phrase, figure))
    return contrasts


def _rounded_knots(knots: Floats) -> list[float]:
    """Return the knots, with two significant figures of the least gap between them."""
    digits = 1 - math.floor(math.log10(np.diff(knots).min()))
    return [round(knot, digits) for knot in knots.tolist()]


def _figure(fitted: FittedTerms, weights: Floats, measure: Measure) -> Figure:
    """Return the combination's figure, which is no surer than any coefficient in it."""
    standing = max(fitted.standings[position] for position in np.flatnonzero(weights).tolist())
    if not standing.is_shown:
        return Figure(measure, None, None, standing.note)
    wald = fitted.parameters.mapped((weights @ fitted.to_terms)[None]).wald(0)
    value, low, high = (wald.ratios if measure.is_ratio else wald.interval).tolist()
    return Figure(measure, (value, low, high), wald.p_value, standing.note)


def _parts(study: Study, design: FormulaDesign, factor: Factor) -> list[_Part]:
    name = factor.name
    feature = study.features.get(name)
    if not isinstance(feature, Number):
        parts = [*_level_parts(study, name, design.levels[name])]
    elif factor.is_spline:
        parts = [*_spline_parts(feature, design.knots[factor])]
    else:
        step = titles.ratio_step(feature)
        increase = f"for each increase of {amount(step, feature.unit)}"
        phrase = f"{increase} in {vocabulary.phrase(study, name)}"
        parts = [_Part(titles.per_step(feature), phrase, np.array([step]))]
    if name not in design.fills:
        return parts

    # The column for blanks comes last, and compares them with the value that they count as.
    fill = design.fills[name]
    if isinstance(feature, Number):
        fill = round(fill, 2 - round(math.log10(titles.ratio_step(feature))))
    words = f"{titles.BLANK} vs {titles.value_words(study.features[name], fill)}"
    blank = _Part(words, "", np.append(np.zeros_like(parts[0].weights), 1))
    return [*(part._replace(weights=np.append(part.weights, 0)) for part in parts), blank]


def _level_parts(study: Study, name: str, levels: tuple[str, ...]) -> Iterator[_Part]:
    reference, *others = levels
    for level, weights in zip(others, np.eye(len(others)), strict=True):
        words = vocabulary.versus(study, name, level, reference)
        yield _Part(words, vocabulary.level_phrase(study, name, level, reference), weights)


def _spline_parts(feature: Number, knots: Floats) -> Iterator[_Part]:
    """Compare each knot with the middle one, since a spline's own coefficients mean nothing."""
    values = _rounded_knots(knots)
    basis = natural_spline(np.array(values), knots)
    middle = (len(values) - 1) // 2
    for position, value in enumerate(values):
        if position != middle:
            words = f"{amount(value, None)} vs {amount(values[middle], feature.unit)}"
            yield _Part(words, "", basis[position] - basis[middle])


def _condition(study: Study, design: FormulaDesign, term: Term) -> str:
    """Say whom a term's figure is for, if the term is part of a wider interaction."""
    names = {factor.name for factor in term}
    others = {
        factor.name: factor
        for wider in design.formula.terms
        if names < {factor.name for factor in wider}
        for factor in wider
        if factor.name not in names
    }
    clauses = []
    for name, factor in others.items():
        subject = vocabulary.phrase(study, name)
        if name in design.levels:
            clauses.append(
                f"{subject} is {titles.level_title(study, name, design.levels[name][0])}"
            )
        elif factor.is_spline and design.knots[factor][0] < 0:
            # A spline's columns are all 0 at 0 only if no knot is below that.
            clauses.append(f"the spline of {subject} is 0")
        else:
            clauses.append(f"{subject} is {amount(0, titles.unit_of(study, name))}")
    return f", where {listed(clauses)}" if clauses else ""
