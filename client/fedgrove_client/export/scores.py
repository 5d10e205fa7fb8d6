"""From features to each task's score: the encoder's columns, and a scorer's weights on them."""

import sys
from collections.abc import Iterator
from functools import cache, reduce
from operator import and_

import numpy as np

from fedgrove_client.export.program import Program
from fedgrove_client.export.terms import Term, case, interpolated, total
from fedgrove_shared.arrays import Floats
from fedgrove_shared.errors import UserError
from fedgrove_shared.features.encoder import Encoder, Subgroup
from fedgrove_shared.model.scorer import Scorer
from fedgrove_shared.model.terms import Group, Terms, curves_by_variable
from fedgrove_shared.study.definition import Study

_ENDLESS = sys.float_info.max
_NEGLIGIBLE = 1e-30
"""Smaller weights are left out, since PostgreSQL stops with an error if a product underflows."""


def scores_of(program: Program, study: Study, scorer: Scorer, features: list[Term]) -> list[Term]:
    if not isinstance(terms := scorer.structure(), Terms):
        raise UserError(
            f"A {study.model.method} model cannot be exported. Use `fedgrove predict`, or train "
            "with another method."
        )
    design = _Design(program, study, terms.encoder, features)
    by_task = np.moveaxis(terms.weights * (np.abs(terms.weights) > _NEGLIGIBLE), -1, 0)
    return [
        total(
            design.within(group, total(design.times(weights)))
            for group, weights in zip(terms.groups, own, strict=True)
            if weights.any()
        )
        for own in by_task
    ]


class _Design:
    """Only the columns and groups that are used become steps."""

    def __init__(
        self, program: Program, study: Study, encoder: Encoder, features: list[Term]
    ) -> None:
        self._program, self._encoder, self._features = program, encoder, features
        self._gains = encoder.product_gains(encoder.products)
        declared = [study.features[name] for name in study.feature_names]
        self._tables = {
            variable: curves
            for variable, curves in curves_by_variable(declared, encoder).items()
            if declared[variable].type != "number"
        }
        self._column, self._member = cache(self._new_column), cache(self._new_member)

    def times(self, weights: Floats) -> Iterator[Term | float]:
        """The terms of (1, x)·weights. All the columns of a variable with levels make one table."""
        columns = self._encoder.columns
        constant, plain, crossed = np.split(weights, [1, 1 + len(columns)])
        yield from constant[constant != 0]
        for variable, curves in self._tables.items():
            if (own := plain[curves.columns]).any():
                yield self._by_level(variable, curves.heights @ own)
        for position in np.flatnonzero(plain).tolist():
            if columns[position].variable not in self._tables:
                yield self._column(position) * plain[position]
        for pair in np.flatnonzero(crossed):
            first, second = map(self._column, self._encoder.products[pair])
            yield first * second * (crossed[pair] * self._gains[pair])

    def within(self, group: Group, term: Term) -> Term:
        """The term for the group's members, and 0 for others."""
        met = [total(map(self._member, own.subgroups)).equals(own.inside) for own in group]
        return case((reduce(and_, met), term), otherwise=0) if met else term

    def _new_member(self, group: Subgroup) -> Term:
        value = self._features[group.variable]
        limits = [(value < group.low, group.low), (value >= group.high, group.high)]
        outside = [value.is_null(), *(test for test, limit in limits if abs(limit) < _ENDLESS)]
        member = case(*((test, 0) for test in outside), otherwise=1)
        return self._program.define(f"in {group.attribute} {group.name}", member)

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
        """The last value is for a blank."""
        value = self._features[variable]
        table = dict(enumerate(values[:-1].tolist()))
        return case((value.is_null(), values[-1]), otherwise=value.lookup(table))
