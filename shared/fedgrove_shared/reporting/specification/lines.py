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


class PrintedVariable(NamedTuple):
    """This is one variable, as the page lists it."""

    name: str
    heading: str
    feature: Feature
    columns: list[int]
    values: list[str]
    heights: Floats
    """This is `values` × `columns`."""
    shapes: list[int]
    """These are those of `columns` that enter products."""


class Lines:
    def __init__(self, features: tuple[tuple[str, Feature], ...], encoder: Encoder) -> None:
        curves = curves_by_variable([feature for _, feature in features], encoder)
        factors = {place for pair in encoder.products for place in pair}
        self.encoder = encoder
        self.gains = encoder.product_gains(encoder.products)
        self.variables = []
        for position, (name, feature) in enumerate(features):
            heading = f"{feature.label} ({name})" if feature.label else name
            if position in curves:
                columns = curves[position].columns
                values, heights = _values(feature, encoder, curves[position])
                shapes = [column for column in columns if column in factors]
                predictor = PrintedVariable(
                    name, heading, feature, columns, values, heights, shapes
                )
            else:
                predictor = PrintedVariable(name, heading, feature, [], [], np.zeros((0, 0)), [])
            self.variables.append(predictor)

        most = max(len(variable.shapes) for variable in self.variables)
        self.shape_columns = [f"Shape {n + 1}" if n else "Shape" for n in range(most)]
        names = {
            column: f"{variable.name} (shape {n + 1})" if n else variable.name
            for variable in self.variables
            for n, column in enumerate(variable.shapes)
        }
        self.products = [f"{names[first]} × {names[second]}" for first, second in encoder.products]
        self.values: list[tuple[str, str]] = []
        self.shapes: list[list[Entry]] = []
        """This has a row for each of `values`."""
        for variable in self.variables:
            self.values += [(variable.heading, value) for value in variable.values]
            is_shape = np.isin(variable.columns, variable.shapes)
            self.shapes += self.shape_cells(variable.heights[:, is_shape])

    def shape_cells(self, heights: Floats) -> list[list[Entry]]:
        """Return rows × `shape_columns`, from rows × one variable's shapes."""
        spare = [None] * (len(self.shape_columns) - heights.shape[1])
        return [[*row, *spare] for row in fixed_rows(heights)]

    def weights(self, weights: Floats) -> tuple[Floats, Floats]:
        """Return the weights of `values` and of `products`, from … × `encoder.width` × tasks."""
        parts = [
            variable.heights @ weights[..., variable.columns, :] for variable in self.variables
        ]
        crossed = weights[..., len(self.encoder.columns) :, :] * self.gains[:, None]
        return np.concatenate(parts, axis=-2), crossed


def lines_of(study: Study, encoder: Encoder) -> Lines:
    """Return the lines, which are cached since every site of a simulation has the same."""
    return _lines(tuple((name, study.features[name]) for name in study.feature_names), encoder)


_lines = lru_cache(maxsize=1)(Lines)


def _values(feature: Feature, encoder: Encoder, curves: Curves) -> tuple[list[str], Floats]:
    """Return the values to list, and the columns' heights at them. A blank is left out if all 0."""
    knots = [*map(exactly, curves.knots.tolist())]
    places = [*range(len(curves.knots))]
    if not isinstance(feature, Number):
        values = [*feature.levels]
    elif _is_banded(encoder, curves):
        cuts = knots[::2]
        places = [0, *places[1::2]]
        between = (f"over {low}, up to {high}" for low, high in pairwise(cuts))
        values = [f"up to {cuts[0]}", *between, f"over {cuts[-1]}"]
    else:
        values = [f"at {knot}" for knot in knots]
    if curves.heights[-1].any():
        values = [*values, BLANK]
        places = [*places, -1]
    return values, curves.heights[places]


def _is_banded(encoder: Encoder, curves: Curves) -> bool:
    """A number's indicators have a knot at each cut, and another just above it."""
    indicators = all(encoder.columns[place].role == "level" for place in curves.columns)
    return indicators and np.array_equal(curves.heights[1:-2:2], curves.heights[2:-1:2])
