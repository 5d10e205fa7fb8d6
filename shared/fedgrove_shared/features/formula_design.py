"""The columns of a formula. Its levels and knots are given, and never read from the rows."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import NamedTuple

import numpy as np

from fedgrove_shared.arrays import Floats
from fedgrove_shared.errors import UserError
from fedgrove_shared.estimation.splines import natural_spline
from fedgrove_shared.limits import MAX_COEFFICIENTS
from fedgrove_shared.study.formula import Factor, Formula, Term


class Coefficient(NamedTuple):
    """This is one column of the design: the product of one column of each of a term's factors."""

    name: str
    term: Term
    levels: dict[str, int]
    """This holds the level that the column indicates, for each of the factors that has levels."""
    curves: frozenset[str] = frozenset()
    """These are the numbers of which it holds a spline's column other than the straight line."""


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
        """Return rows × `coefficients`, from variables that have no blanks."""
        blocks = []
        for first, *others in self.formula.terms:
            block = self._columns(first, columns[first.name])
            for factor in others:
                products = block[:, :, None] * self._columns(factor, columns[factor.name])[:, None]
                block = products.reshape(len(block), block.shape[1] * self._width(factor))
            blocks.append(block)
        return np.hstack(blocks)

    def title(self, term: Term) -> str:
        """Return a term as a formula would have it."""
        return ":".join(map(self._factor_title, term))

    def _factor_title(self, factor: Factor) -> str:
        word = self.words.get(factor.name, factor.name)
        return f"spline({word}, {factor.degrees})" if factor.is_spline else word

    def _width(self, factor: Factor) -> int:
        return len(self.levels[factor.name]) - 1 if factor.name in self.levels else factor.degrees

    def _columns(self, factor: Factor, values: Floats) -> Floats:
        if factor.name in self.levels:
            return np.equal(values[:, None], np.arange(1, self._width(factor) + 1)).astype(float)
        if factor.is_spline:
            return natural_spline(values, self.knots[factor])
        return values[:, None]

    def _coefficient(self, term: Term, positions: tuple[int, ...]) -> Coefficient:
        names = []
        levels = {}
        curves = set()
        for factor, position in zip(term, positions, strict=True):
            name = self._factor_title(factor)
            if factor.name in self.levels:
                levels[factor.name] = position
                name += f" = {self.levels[factor.name][position]}"
            elif factor.is_spline:
                name += f"[{position}]"
                if position > 1:
                    curves.add(factor.name)
            names.append(name)
        return Coefficient(" : ".join(names), term, levels, frozenset(curves))
