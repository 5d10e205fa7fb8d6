"""One column for each coefficient, so that every term means what its name says.

A number is a straight line over its whole range. Each level but the reference has an indicator,
however rare it is, and blanks that are common enough are one more level.
"""

from typing import NamedTuple

import numpy as np

from fedgrove_shared.arrays import Floats
from fedgrove_shared.errors import UserError
from fedgrove_shared.features.description import Description, Distribution
from fedgrove_shared.features.design import MAX_LEVEL_COLUMNS
from fedgrove_shared.features.encoder import Column, Encoder, Role
from fedgrove_shared.limits import MIN_COUNT
from fedgrove_shared.small_counts import is_small
from fedgrove_shared.spelling import level_codebook
from fedgrove_shared.stages.site_data import SiteData
from fedgrove_shared.study.definition import Study
from fedgrove_shared.variables import Binary, Number

MIN_DEVIATION = 1e-7
"""This is a share of a number's range. With less, a weight could pass what a site accepts."""
CLEAR_BLANKS = 3.5
"""Blanks get a term if they pass so many standard deviations of the noise. Fewer may be none."""


class Design(NamedTuple):
    encoder: Encoder
    references: dict[str, str]
    """This names, for each feature with levels, the one that has no column."""


def design_of(study: Study, description: Description, wanted: dict[str, str]) -> Design:
    """Return the columns. `wanted` holds the reference levels that the study chose.

    With exact sums, terms are chosen by the true counts, and centred by the coarsened ones.
    """
    columns = []
    references = {}
    for variable, name in enumerate(study.feature_names):
        feature = study.features[name]
        distribution = description.features[variable]
        true_counts = np.array((description.exact or description).features[variable].counts)
        if not description.noise and true_counts.sum() < MIN_COUNT:
            continue
        present = sum(distribution.counts)
        rows = max(present + distribution.blanks, 1)
        least_blanks = max(MIN_COUNT, CLEAR_BLANKS * description.noise)
        flagged = min(distribution.blanks, present) >= least_blanks

        if isinstance(feature, Number):
            columns.append(_line(name, variable, feature, distribution, rows))
        else:
            reference = 0 if isinstance(feature, Binary) else int(true_counts.argmax())
            if name in wanted:
                reference = int(level_codebook(feature.levels).get(wanted[name]) or 0)
                _require_people(name, wanted[name], true_counts[reference], description)
            references[name] = feature.levels[reference]
            shares = np.array(distribution.counts) / (rows if flagged else max(present, 1))
            columns += [
                _level(f"{name} = {label}", variable, level, shares, flagged=flagged)
                for level, label in enumerate(feature.levels)
                if level != reference
            ]
        if flagged:
            share = distribution.blanks / rows
            nowhere = np.zeros(1)
            term = f"{name} missing"
            columns.append(_indicator(term, variable, "missing", nowhere, nowhere, 1, share))

    levels = sum(column.role == "level" for column in columns)
    if levels > MAX_LEVEL_COLUMNS:
        raise UserError(
            f"The features' levels make {levels:,} terms, and a regression takes "
            f"{MAX_LEVEL_COLUMNS}. Join some levels, or use the method 'joint'."
        )
    return Design(Encoder(columns=tuple(columns)), references)


def terms_of(data: SiteData, encoder: Encoder) -> Floats:
    """Return labelled rows × terms: a 1 for the intercept, and then each column."""
    return np.insert(data.design(encoder), 0, 1, axis=1)


def deviations_of(encoder: Encoder) -> Floats:
    """Return each column's standard deviation, roughly."""
    return np.array([column.spread for column in encoder.columns])


def spans_of(encoder: Encoder) -> Floats:
    """Return how far apart two ordinary rows lie in each column.

    That is 1 for an indicator, and two standard deviations for a number (Gelman and others, 2008).
    """
    is_number = np.array([column.role == "linear" for column in encoder.columns])
    return np.where(is_number, np.minimum(2 * deviations_of(encoder), 1), 1)


def indicator_shares(encoder: Encoder) -> Floats:
    """Return the share of people in whom each indicator is 1, and 0 for each number."""
    return np.array(
        [0 if column.role == "linear" else -min(column.heights) for column in encoder.columns]
    )


def _require_people(name: str, level: str, count: float, description: Description) -> None:
    """Refuse a reference level on whose few people, with exact sums, every ratio would rest."""
    if not description.noise and (not count or is_small(count)):
        raise UserError(
            f"Fewer than {MIN_COUNT} records have {name} = {level}. Choose another reference level."
        )


def _line(
    name: str, variable: int, feature: Number, distribution: Distribution, rows: float
) -> Column:
    low, high = feature.range
    mean = (distribution.mean - low) / (high - low)
    # Values that share one band still vary within it.
    band = np.gradient(distribution.points)[np.argmax(distribution.counts)]
    present = max(1 - distribution.blanks / rows, 1 / rows)
    deviation = max(distribution.deviation, band / 4) * np.sqrt(present)
    return Column(
        name=name,
        variable=variable,
        role="linear",
        knots=feature.range,
        heights=(-mean, 1 - mean),
        blank=0,
        spread=max(deviation / (high - low), MIN_DEVIATION),
    )


def _level(name: str, variable: int, level: int, shares: Floats, *, flagged: bool) -> Column:
    """Return a level's indicator. A blank that has no term of its own counts as the mean."""
    knots = np.unique(np.clip([level - 1, level, level + 1], 0, len(shares) - 1))
    heights = np.where(knots == level, 1.0, 0.0)
    blank = 0 if flagged else shares[level]
    return _indicator(name, variable, "level", knots, heights, blank, shares[level])


def _indicator(
    name: str, variable: int, role: Role, knots: Floats, heights: Floats, blank: float, share: float
) -> Column:
    return Column(
        name=name,
        variable=variable,
        role=role,
        knots=tuple(map(float, knots)),
        heights=tuple(heights - share),
        blank=blank - share,
        spread=np.sqrt(max(share * (1 - share), MIN_DEVIATION)),
    )
