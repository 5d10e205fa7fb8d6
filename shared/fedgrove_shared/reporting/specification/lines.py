"""The lines of a table of weights: each variable's values, and each product's two shapes.

A variable's columns are summed, so a number's curve is its value at each knot, and no basis shows.
"""

from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from fedgrove_shared.arrays import Floats
from fedgrove_shared.features.encoder import Encoder
from fedgrove_shared.model.terms import Curves, curves_by_variable
from fedgrove_shared.reporting.specification.digits import exactly, fixed_rows
from fedgrove_shared.reporting.table import Entry
from fedgrove_shared.study.definition import Study
from fedgrove_shared.variables import Feature, Number

BLANK = "(blank)"


class Variable(NamedTuple):
    name: str
    heading: str
    feature: Feature
    columns: list[int]
    values: list[str]
    heights: Floats
    """`values` × `columns`."""
    shapes: list[int]
    """Those of `columns` that enter products."""


class Lines:
    def __init__(self, features: tuple[tuple[str, Feature], ...], encoder: Encoder) -> None:
        curves = curves_by_variable([feature for _, feature in features], encoder)
        factors = {place for pair in encoder.products for place in pair}
        self.encoder, self.gains = encoder, encoder.product_gains(encoder.products)
        self.variables = []
        for position, (name, feature) in enumerate(features):
            own = curves.get(position)
            columns = own.columns if own else []
            values, heights = _values(feature, encoder, own) if own else ([], np.zeros((0, 0)))
            heading = f"{feature.label} ({name})" if feature.label else name
            shapes = [place for place in columns if place in factors]
            self.variables.append(
                Variable(name, heading, feature, columns, values, heights, shapes)
            )

        most = max(len(own.shapes) for own in self.variables)
        self.shape_columns = [f"Shape {n + 1}" if n else "Shape" for n in range(most)]
        names = {
            place: f"{own.name} (shape {n + 1})" if n else own.name
            for own in self.variables
            for n, place in enumerate(own.shapes)
        }
        self.products = [f"{names[first]} × {names[second]}" for first, second in encoder.products]
        self.values = [(own.heading, value) for own in self.variables for value in own.values]
        self.shapes = [
            row
            for own in self.variables
            for row in self.shape_cells(own.heights[:, np.isin(own.columns, own.shapes)])
        ]
        """For each of `values`."""

    def shape_cells(self, heights: Floats) -> list[list[Entry]]:
        """From rows × one variable's shapes to rows × `shape_columns`."""
        spare = [None] * (len(self.shape_columns) - heights.shape[1])
        return [[*row, *spare] for row in fixed_rows(heights)]

    def weights(self, weights: Floats) -> tuple[Floats, Floats]:
        """From … × `encoder.width` × tasks, the weights of `values` and those of `products`."""
        parts = [own.heights @ weights[..., own.columns, :] for own in self.variables]
        crossed = weights[..., len(self.encoder.columns) :, :] * self.gains[:, None]
        return np.concatenate(parts, axis=-2), crossed


def lines_of(study: Study, encoder: Encoder) -> Lines:
    """Cached, since every site of a simulation has the same."""
    return _lines(tuple((name, study.features[name]) for name in study.feature_names), encoder)


_lines = lru_cache(maxsize=1)(Lines)


def _values(feature: Feature, encoder: Encoder, curves: Curves) -> tuple[list[str], Floats]:
    """With the columns' heights at them. A blank is left out if those are 0."""
    knots, places = [*map(exactly, curves.knots.tolist())], [*range(len(curves.knots))]
    if not isinstance(feature, Number):
        values = [*feature.levels]
    elif _is_banded(encoder, curves):
        cuts, places = knots[::2], [0, *places[1::2]]
        between = (f"over {low}, up to {high}" for low, high in pairwise(cuts))
        values = [f"up to {cuts[0]}", *between, f"over {cuts[-1]}"]
    else:
        values = [f"at {knot}" for knot in knots]
    if curves.heights[-1].any():
        values, places = [*values, BLANK], [*places, -1]
    return values, curves.heights[places]


def _is_banded(encoder: Encoder, curves: Curves) -> bool:
    """A number's indicators have a knot at each cut, and another just above it."""
    indicators = all(encoder.columns[place].role == "level" for place in curves.columns)
    return indicators and np.array_equal(curves.heights[1:-2:2], curves.heights[2:-1:2])
