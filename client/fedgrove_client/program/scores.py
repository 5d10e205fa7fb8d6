"""The table of terms as steps of a program, from the features to each linear predictor."""

import sys
from abc import ABC, abstractmethod
from collections.abc import Iterator
from functools import cache, cached_property, reduce
from operator import and_

import numpy as np

from fedgrove_client.program.arrays import dot, interpolate, vector
from fedgrove_client.program.steps import Program
from fedgrove_client.program.terms import Term, case, interpolated, total
from fedgrove_shared.arrays import Floats
from fedgrove_shared.features.encoder import Encoder, Subgroup
from fedgrove_shared.model.terms import Curves, Group, TermTable, curves_by_variable
from fedgrove_shared.study.definition import Study

_ENDLESS = sys.float_info.max
_NEGLIGIBLE = 1e-30
"""Smaller weights are left out, since PostgreSQL stops with an error if a product underflows."""


def linear_predictors(
    program: Program, study: Study, table: TermTable, features: list[Term], *, arrays: bool
) -> list[Term]:
    """Return a step for each task that works out `table.scores` from the features."""
    kind = _ArrayDesign if arrays else _ScalarDesign
    design = kind(program, study, table.encoder, features)
    constants = np.where(np.abs(table.constants) > _NEGLIGIBLE, table.constants, 0)
    weights = np.where(np.abs(table.weights) > _NEGLIGIBLE, table.weights, 0)
    predictors = []
    for position, task in enumerate(study.tasks):
        by_group = zip(table.groups, constants[:, position], weights[..., position], strict=True)
        terms = [
            design.within(group, total(design.terms(constant, group_weights)))
            for group, constant, group_weights in by_group
            if constant or group_weights.any()
        ]
        predictors.append(program.define(f"linear {task.name}", total(terms)))
    return predictors


class _Design(ABC):
    """Only the columns and groups that are used become steps."""

    def __init__(
        self, program: Program, study: Study, encoder: Encoder, features: list[Term]
    ) -> None:
        self._program = program
        self._study = study
        self._encoder = encoder
        self._features = features
        self._gains = encoder.product_gains(encoder.products)
        self._column = cache(self._new_column)
        self._member = cache(self._new_member)
        self._is_in = cache(self._new_test)

    @abstractmethod
    def terms(self, constant: float, weights: Floats) -> Iterator[Term | float]:
        """Yield the terms of constant + x·weights."""

    @abstractmethod
    def _new_column(self, position: int) -> Term:
        """Return a step for one of the encoder's columns."""

    def within(self, group: Group, term: Term) -> Term:
        """Return the term for the group's members, and 0 for others."""
        return case((self._is_in(group), term), otherwise=0) if group else term

    def _new_test(self, group: Group) -> Term:
        met = [
            total(map(self._member, condition.subgroups)).equals(1 if condition.inside else 0)
            for condition in group
        ]
        return reduce(and_, met)

    def _new_member(self, group: Subgroup) -> Term:
        value = self._features[group.variable]
        limits = [(value < group.low, group.low), (value >= group.high, group.high)]
        outside = [value.is_null(), *(test for test, limit in limits if abs(limit) < _ENDLESS)]
        member = case(*((test, 0) for test in outside), otherwise=1)
        return self._program.define(f"in {group.attribute} {group.name}", member)


class _ScalarDesign(_Design):
    """Each weight is a term of its own, and a variable with levels has one look-up table."""

    @cached_property
    def _tables(self) -> dict[int, Curves]:
        declared = [self._study.features[name] for name in self._study.feature_names]
        return {
            variable: curves
            for variable, curves in curves_by_variable(declared, self._encoder).items()
            if declared[variable].type != "number"
        }

    def terms(self, constant: float, weights: Floats) -> Iterator[Term | float]:
        columns = self._encoder.columns
        plain, crossed = np.split(weights, [len(columns)])
        if constant:
            yield constant
        for variable, curves in self._tables.items():
            if (level_weights := plain[curves.columns]).any():
                yield self._by_level(variable, curves.heights @ level_weights)
        for position in np.flatnonzero(plain).tolist():
            if columns[position].variable not in self._tables:
                yield self._column(position) * plain[position]
        for pair in np.flatnonzero(crossed):
            first, second = map(self._column, self._encoder.products[pair])
            yield first * second * (crossed[pair] * self._gains[pair])

    def _new_column(self, position: int) -> Term:
        column = self._encoder.columns[position]
        if curves := self._tables.get(column.variable):
            heights = curves.heights[:, curves.columns.index(position)]
            term = self._by_level(column.variable, heights)
        else:
            value = self._features[column.variable]
            known = interpolated(value, column.knots, column.heights)
            term = case((value.is_null(), column.blank), otherwise=known)
        return self._program.define(column.name, term)

    def _by_level(self, variable: int, values: Floats) -> Term:
        """Return the value for the variable's level. The last of `values` is for a blank."""
        value = self._features[variable]
        table = dict(enumerate(values[:-1].tolist()))
        return case((value.is_null(), values[-1]), otherwise=value.lookup(table))


class _ArrayDesign(_Design):
    """The columns and their products make one vector, x."""

    @cached_property
    def _x(self) -> Term:
        columns = [*map(self._column, range(len(self._encoder.columns)))]
        products = [
            columns[first] * columns[second] * gain
            for (first, second), gain in zip(self._encoder.products, self._gains, strict=True)
        ]
        return self._program.define("x", vector([*columns, *products]))

    def terms(self, constant: float, weights: Floats) -> Iterator[Term | float]:
        if constant:
            yield constant
        if weights.any():
            yield dot(self._x, weights)

    def _new_column(self, position: int) -> Term:
        column = self._encoder.columns[position]
        value = self._features[column.variable]
        term = interpolate(value, column.knots, column.heights, column.blank)
        return self._program.define("x", term)
