"""A regression's terms as the comparisons that a paper reports, such as "per 10 years".

Each is a linear combination c·β of the coefficients, with the variance cᵀ·V·c. For one factor, c is
the difference between the design's rows for two people who differ only in that factor. For an
interaction it is a difference of such differences, so its ratio is for all of their steps at once.
Every other variable is held at a typical value, which matters only where it interacts.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from typing import NamedTuple

import numpy as np

from fedgrove_server.explore import vocabulary
from fedgrove_server.explore.coefficients import FittedTerms
from fedgrove_server.explore.figures import Figure, Measure
from fedgrove_shared.amounts import amount
from fedgrove_shared.arrays import Floats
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
    reference: float
    value: float
    """This is compared with the reference. A level is given by its position, and a blank as NaN."""


def contrasts_of(study: Study, fitted: FittedTerms, measure: Measure) -> list[Contrast]:
    design = fitted.design
    typical = _typical_values(study, fitted)
    contrasts = []
    for term in design.formula.terms:
        condition = _condition(study, design, term, typical)
        of_factors = (_parts(study, design, factor, typical[factor.name]) for factor in term)
        for parts in product(*of_factors):
            weights = np.zeros(len(fitted.terms))
            weights[[*fitted.coefficients]] = _differences(design, term, parts, typical)
            words = " × ".join(part.words for part in parts) + condition
            figure = _figure(fitted, weights, measure)
            contrasts.append(Contrast(term, words, parts[0].phrase, figure))
    return contrasts


def _typical_values(study: Study, fitted: FittedTerms) -> dict[str, float]:
    """Return each category's reference, each spline's middle knot and each other number's mean."""
    values = dict.fromkeys(fitted.design.formula.variables, 0.0)
    for name, mean in fitted.means.items():
        if isinstance(feature := study.features[name], Number):
            values[name] = round(mean, 1 - round(math.log10(titles.ratio_step(feature))))
    for factor, knots in fitted.design.knots.items():
        values[factor.name] = _rounded_knots(knots)[(len(knots) - 1) // 2]
    return values


def _differences(
    design: FormulaDesign, term: Term, parts: Sequence[_Part], typical: Mapping[str, float]
) -> Floats:
    """Return c, from a row of the design for each choice of every part's reference or value."""
    corners = np.array([*product(*((part.reference, part.value) for part in parts))], float)
    columns = {name: np.full(len(corners), value) for name, value in typical.items()}
    columns |= {factor.name: values for factor, values in zip(term, corners.T, strict=True)}
    rows = design.matrix(columns).reshape(*[2] * len(parts), -1)
    for _ in parts:
        rows = rows[1] - rows[0]
    return rows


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


def _parts(study: Study, design: FormulaDesign, factor: Factor, typical: float) -> list[_Part]:
    name = factor.name
    feature = study.features.get(name)
    if not isinstance(feature, Number):
        parts = [*_level_parts(study, name, design.levels[name])]
    elif factor.is_spline:
        parts = [*_spline_parts(feature, design.knots[factor], typical)]
    else:
        step = titles.ratio_step(feature)
        increase = f"for each increase of {amount(step, feature.unit)}"
        phrase = f"{increase} in {vocabulary.phrase(study, name)}"
        parts = [_Part(titles.per_step(feature), phrase, typical, typical + step)]
    if name not in design.fills:
        return parts

    # The column for blanks comes last, and compares them with the value that they count as.
    fill = design.fills[name]
    if isinstance(feature, Number):
        fill = round(fill, 2 - round(math.log10(titles.ratio_step(feature))))
    words = f"{titles.BLANK} vs {titles.value_words(study.features[name], fill)}"
    return [*parts, _Part(words, "", design.fills[name], math.nan)]


def _level_parts(study: Study, name: str, levels: tuple[str, ...]) -> Iterator[_Part]:
    reference, *others = levels
    for position, level in enumerate(others, start=1):
        words = vocabulary.versus(study, name, level, reference)
        yield _Part(words, vocabulary.level_phrase(study, name, level, reference), 0, position)


def _spline_parts(feature: Number, knots: Floats, middle: float) -> Iterator[_Part]:
    """Compare each knot with the middle one, since a spline's own coefficients mean nothing."""
    for value in _rounded_knots(knots):
        if value != middle:
            words = f"{amount(value, None)} vs {amount(middle, feature.unit)}"
            yield _Part(words, "", middle, value)


def _condition(
    study: Study, design: FormulaDesign, term: Term, typical: Mapping[str, float]
) -> str:
    """Say whom a term's figure is for, if the term is part of a wider interaction."""
    names = {factor.name for factor in term}
    others = dict.fromkeys(
        factor.name
        for wider in design.formula.terms
        if names < {factor.name for factor in wider}
        for factor in wider
        if factor.name not in names
    )
    clauses = []
    for name in others:
        subject = vocabulary.phrase(study, name)
        if name in design.levels:
            clauses.append(
                f"{subject} is {titles.level_title(study, name, design.levels[name][0])}"
            )
        else:
            clauses.append(f"{subject} is {amount(typical[name], titles.unit_of(study, name))}")
    return f", where {listed(clauses)}" if clauses else ""
