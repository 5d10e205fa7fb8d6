"""One column for each coefficient, so that every term means what its name says."""

from typing import NamedTuple

import numpy as np

from fedgrove_shared.arrays import Floats
from fedgrove_shared.errors import UserError
from fedgrove_shared.features.description import MIN_COUNT, Description, Distribution
from fedgrove_shared.features.design import MAX_LEVEL_COLUMNS
from fedgrove_shared.features.encoder import Column, Encoder, Role
from fedgrove_shared.small_counts import is_small
from fedgrove_shared.spelling import level_codebook
from fedgrove_shared.stages.site_data import SiteData
from fedgrove_shared.study.definition import Study
from fedgrove_shared.variables import Binary, Number

MIN_SPREAD = 1e-7
"""Of a number's range, so that no weight passes what a site accepts in a request."""
MIN_Z = 3.5
"""In standard deviations of the noise: fewer blanks may be none, and would add an empty term."""


class Design(NamedTuple):
    encoder: Encoder
    references: dict[str, str]
    """By feature: the levels that have no column."""


def design_of(study: Study, description: Description, wanted: dict[str, str]) -> Design:
    """A number is a straight line over its whole range. Blanks with a flag are one more level."""
    least = description.min_count
    columns, references = [], {}
    for variable, name in enumerate(study.feature_names):
        feature, found = study.features[name], description.features[variable]
        counts, rows = np.array(found.counts), max(sum(found.counts) + found.blanks, 1)
        flagged = min(found.blanks, counts.sum()) >= max(MIN_COUNT, MIN_Z * description.noise)
        # Terms are chosen by the true counts, and centred by the coarsened ones.
        sizes = np.array((description.exact or description).features[variable].counts)
        if isinstance(feature, Number):
            if description.noise or not is_small(sizes.sum()):
                columns.append(_line(name, variable, feature, found, rows))
        else:
            # With noise, a count that seems small may be of more than a few.
            groups = level_groups(sizes, 0 if len(counts) == 2 and description.noise else least)
            level = 0 if isinstance(feature, Binary) else int(sizes.argmax())
            if name in wanted:
                level = int(level_codebook(feature.levels).get(wanted[name]) or 0)
            if name in wanted and not sizes[level]:
                raise UserError(f"No record has {name} = {wanted[name]}, its reference level.")
            words = [" or ".join(feature.levels[own] for own in group) for group in groups]
            for group, label in zip(groups, words, strict=True):
                if level in group or len(groups) == 1:
                    references[name] = label
                    continue
                knots = np.unique(np.add.outer(group, [-1, 0, 1]).clip(0, len(counts) - 1))
                share = counts[group].sum() / (rows if flagged else counts.sum())
                heights, blank = np.isin(knots, group).astype(float), 0 if flagged else share
                term = f"{name} = {label}"
                columns.append(_indicator(term, variable, "level", knots, heights, blank, share))
        if flagged:
            none, share = np.zeros(1), found.blanks / rows
            columns.append(_indicator(f"{name} missing", variable, "missing", none, none, 1, share))
    if (levels := sum(column.role == "level" for column in columns)) > MAX_LEVEL_COLUMNS:
        raise UserError(
            f"The features' levels make {levels:,} terms, and a regression takes "
            f"{MAX_LEVEL_COLUMNS}. Join some levels, or use the method 'joint'."
        )
    return Design(Encoder(columns=tuple(columns)), references)


def level_groups(counts: Floats, least: float) -> list[list[int]]:
    """The rarest joins its rarer neighbour until none is rare, so none merges across an order."""
    groups = [[int(level)] for level in np.flatnonzero(counts)]
    sizes = list(counts[counts > 0])
    while len(groups) > 1 and min(sizes) < least:
        rarest = int(np.argmin(sizes))
        padded = [np.inf, *sizes, np.inf]
        first = rarest - (padded[rarest] <= padded[rarest + 2])
        groups[first] += groups.pop(first + 1)
        sizes[first] += sizes.pop(first + 1)
    return groups


def _line(name: str, variable: int, feature: Number, found: Distribution, rows: float) -> Column:
    low, high = feature.range
    mean = (found.mean - low) / (high - low)
    # Values that share one band still vary within it.
    band = np.gradient(found.points)[np.argmax(found.counts)]
    spread = max(found.deviation, band / 4) * np.sqrt(max(1 - found.blanks / rows, 1 / rows))
    return Column(
        name=name,
        variable=variable,
        role="linear",
        knots=feature.range,
        heights=(-mean, 1 - mean),
        blank=0,
        spread=max(spread / (high - low), MIN_SPREAD),
    )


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
        spread=np.sqrt(max(share * (1 - share), 1e-6)),
    )


def terms_of(data: SiteData, encoder: Encoder) -> Floats:
    """Labelled rows × terms: a 1 for the intercept, and then each column."""
    return np.insert(data.design(encoder), 0, 1, axis=1)


def spreads_of(encoder: Encoder) -> Floats:
    return np.array([1, *(column.spread for column in encoder.columns)])


def spans_of(encoder: Encoder) -> Floats:
    """How far apart two ordinary rows lie in each term."""
    spans = (min(2 * own.spread, 1) if own.role == "linear" else 1 for own in encoder.columns)
    return np.array([1, *spans], dtype=float)


def indicators_of(encoder: Encoder) -> Floats:
    """For each term that is 0 or 1, the share of people in whom it is 1. For any other, 0."""
    shares = (-min(own.heights) * (own.role != "linear") for own in encoder.columns)
    return np.array([0, *shares], dtype=float)
