"""The lines of a table of weights: each variable's values, and each product's two shapes.

A variable's columns are summed, so a number's curve is its value at each knot, and no basis shows.
"""

from collections.abc import Mapping
from functools import lru_cache
from itertools import pairwise, zip_longest
from typing import NamedTuple

import numpy as np

from fedgrove_shared.arrays import Floats
from fedgrove_shared.features.encoder import Encoder
from fedgrove_shared.model.terms import Curves, curves_by_variable
from fedgrove_shared.reporting.specification.digits import exactly, rounded_rows
from fedgrove_shared.study.definition import Study
from fedgrove_shared.variables import Feature, Number, duplicates

BLANK = "(blank)"
KEY_COLUMNS = ("Predictor", "Unit", "Value", "Name", "Level")
"""The first three are for a person. The last two are what a table holds, for a program."""


class PrintedVariable(NamedTuple):
    """This is one variable, as the specification lists it."""

    title: str
    feature: Feature
    columns: list[int]
    keys: list[tuple[str, ...]]
    """This has the `KEY_COLUMNS` of each value that is listed."""
    heights: Floats
    """This is `keys` × `columns`."""
    shapes: list[int]
    """These are those of `columns` that enter products."""


class Lines:
    def __init__(self, features: tuple[tuple[str, Feature], ...], encoder: Encoder) -> None:
        curves = curves_by_variable([feature for _, feature in features], encoder)
        factors = {place for pair in encoder.products for place in pair}
        titles = distinct_titles({name: feature.label or name for name, feature in features})
        self.encoder = encoder
        self.gains = encoder.product_gains(encoder.products)
        self.variables = []
        for position, ((name, feature), title) in enumerate(zip(features, titles, strict=True)):
            if position in curves:
                columns = curves[position].columns
                values, heights = _values(feature, encoder, curves[position])
                unit = getattr(feature, "unit", None) or ""
                levels = getattr(feature, "levels", ())
                keys: list[tuple[str, ...]] = [
                    (title, unit, value, name, level)
                    for value, level in zip_longest(values, levels, fillvalue="")
                ]
                shapes = [column for column in columns if column in factors]
                predictor = PrintedVariable(title, feature, columns, keys, heights, shapes)
            else:
                predictor = PrintedVariable(title, feature, [], [], np.zeros((0, 0)), [])
            self.variables.append(predictor)

        most = max(len(variable.shapes) for variable in self.variables)
        self.shape_columns = [f"Shape {n + 1}" if n else "Shape" for n in range(most)]
        names = {
            column: f"{variable.title} (shape {n + 1})" if n else variable.title
            for variable in self.variables
            for n, column in enumerate(variable.shapes)
        }
        self.products = [f"{names[first]} × {names[second]}" for first, second in encoder.products]
        self.keys = [keys for variable in self.variables for keys in variable.keys]
        self.shapes: list[list[float]] = []
        """This has a row for each of `keys`, which is as long as the variable's shapes."""
        for variable in self.variables:
            is_shape = np.isin(variable.columns, variable.shapes)
            self.shapes += rounded_rows(variable.heights[:, is_shape])

    def weights(self, weights: Floats) -> tuple[Floats, Floats]:
        """Return the weights of `keys` and of `products`, from … × `encoder.width` × tasks."""
        parts = [
            variable.heights @ weights[..., variable.columns, :] for variable in self.variables
        ]
        crossed = weights[..., len(self.encoder.columns) :, :] * self.gains[:, None]
        return np.concatenate(parts, axis=-2), crossed


def distinct_titles(titles: Mapping[str, str]) -> list[str]:
    """Return the titles, each with its name if another has the same words."""
    shared = duplicates(titles.values())
    return [f"{title} [{name}]" if title in shared else title for name, title in titles.items()]


def lines_of(study: Study, encoder: Encoder) -> Lines:
    """Return the lines, which are cached since every site of a simulation has the same."""
    return _lines(tuple((name, study.features[name]) for name in study.feature_names), encoder)


_lines = lru_cache(maxsize=1)(Lines)


def _values(feature: Feature, encoder: Encoder, curves: Curves) -> tuple[list[str], Floats]:
    """Return the values to list, and the columns' heights at them. A blank is left out if all 0."""
    knots = [*map(exactly, curves.knots.tolist())]
    places = [*range(len(curves.knots))]
    if not isinstance(feature, Number):
        values = [*feature.level_words]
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
