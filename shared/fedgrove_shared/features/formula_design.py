"""The columns of a formula. Its levels and knots are given, and never read from the rows."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import product
from typing import NamedTuple

import numpy as np

from fedgrove_shared.arrays import Floats
from fedgrove_shared.errors import UserError
from fedgrove_shared.estimation.splines import natural_spline
from fedgrove_shared.limits import MAX_COEFFICIENTS
from fedgrove_shared.study.formula import Factor, Formula, Term

BLANK = -1
"""This stands for a blank among a variable's levels."""
Cell = tuple[tuple[str, int], ...]
"""This is the people who have each of these variables at this level. A number's only one is 0."""


class Coefficient(NamedTuple):
    """This is one column of the design: the product of one column of each of a term's factors."""

    name: str
    term: Term
    levels: dict[str, int]
    """This holds the level that the column indicates, for each of the factors that has levels."""
    curves: frozenset[str] = frozenset()
    """These are the numbers of which it holds a spline's column other than the straight line."""
    blanks: frozenset[str] = frozenset()
    """These are the variables whose blank it indicates."""

    @property
    def is_indicator(self) -> bool:
        return len(self.levels) + len(self.blanks) == len(self.term)


@dataclass(frozen=True)
class FormulaDesign:
    """A category has an indicator for each level but its first. There is no intercept's column."""

    formula: Formula
    levels: Mapping[str, tuple[str, ...]]
    """These are the levels of each variable that is not a number."""
    knots: Mapping[Factor, Floats]
    """These are the knots of each spline."""
    words: Mapping[str, str]
    """These are the words for any variable that is not shown by its name."""
    fills: Mapping[str, float] = field(default_factory=dict)
    """Each of these variables has one more column, for its blanks, which count as this value in its
    others."""

    def __post_init__(self) -> None:
        count = sum(math.prod(map(self._width, term)) for term in self.formula.terms)
        if count > MAX_COEFFICIENTS:
            raise UserError(
                f"The formula makes {count:,} coefficients, and the limit is {MAX_COEFFICIENTS}. "
                "Leave out an interaction, or a category with many levels."
            )

    @cached_property
    def coefficients(self) -> tuple[Coefficient, ...]:
        return tuple(
            self._coefficient(term, positions)
            for term in self.formula.terms
            for positions in product(*(range(1, self._width(factor) + 1) for factor in term))
        )

    def matrix(self, columns: Mapping[str, Floats]) -> Floats:
        """Return rows × `coefficients`. Only a variable in `fills` may have blanks."""
        factors = {factor for term in self.formula.terms for factor in term}
        by_factor = {factor: self._columns(factor, columns[factor.name]) for factor in factors}
        parts = [
            parts
            for term in self.formula.terms
            for parts in product(*(by_factor[factor] for factor in term))
        ]
        matrix = np.empty((len(parts), len(parts[0][0])))
        for column, (first, *others) in zip(matrix, parts, strict=True):
            column[:] = first
            for other in others:
                column *= other
        return matrix.T

    def compared_cells(self, coefficient: Coefficient) -> Iterator[Cell]:
        """Yield the cells of people that a coefficient compares.

        It compares its own levels with the references, among the people at the reference of each
        category with which it interacts.
        """
        own = coefficient.levels | dict.fromkeys(coefficient.blanks, BLANK)
        for wider in self.formula.terms:
            names = [factor.name for factor in wider]
            if all(factor.name in names for factor in coefficient.term):
                divided = [name for name in names if name in self.levels or name in self.fills]
                yield from product(*({(name, 0), (name, own.get(name, 0))} for name in divided))

    def title(self, term: Term) -> str:
        """Return a term as a formula would have it."""
        return ":".join(map(self._factor_title, term))

    def _factor_title(self, factor: Factor) -> str:
        word = self.words.get(factor.name, factor.name)
        return f"spline({word}, {factor.degrees})" if factor.is_spline else word

    def _width(self, factor: Factor) -> int:
        width = len(self.levels[factor.name]) - 1 if factor.name in self.levels else factor.degrees
        return width + (factor.name in self.fills)

    def _columns(self, factor: Factor, values: Floats) -> list[Floats]:
        blanks = []
        if factor.name in self.fills:
            blanks = [np.isnan(values).astype(float)]
            values = np.where(np.isnan(values), self.fills[factor.name], values)
        if factor.name in self.levels:
            levels = range(1, len(self.levels[factor.name]))
            return [*((values == level).astype(float) for level in levels), *blanks]
        if factor.is_spline:
            return [*natural_spline(values, self.knots[factor]).T, *blanks]
        return [values, *blanks]

    def _coefficient(self, term: Term, positions: tuple[int, ...]) -> Coefficient:
        names = []
        levels = {}
        curves = set()
        blanks = set()
        for factor, position in zip(term, positions, strict=True):
            name = self._factor_title(factor)
            if factor.name in self.fills and position == self._width(factor):
                blanks.add(factor.name)
                name = f"{factor.name} missing"
            elif factor.name in self.levels:
                levels[factor.name] = position
                name += f" = {self.levels[factor.name][position]}"
            elif factor.is_spline:
                name += f"[{position}]"
                if position > 1:
                    curves.add(factor.name)
            names.append(name)
        return Coefficient(" : ".join(names), term, levels, frozenset(curves), frozenset(blanks))
