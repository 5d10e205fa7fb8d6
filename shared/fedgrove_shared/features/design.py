"""Deriving the encoder from the study and the federation's noisy counts."""

import numpy as np

from fedgrove_shared.arrays import Floats
from fedgrove_shared.features.description import (
    MIN_COUNT,
    Description,
    Distribution,
    declared_subgroups,
)
from fedgrove_shared.features.encoder import Column, Encoder, Role, Subgroup
from fedgrove_shared.study.definition import Study
from fedgrove_shared.variables import Number

TAIL = 0.005
MAX_CURVES = 10
"""One number has at most so many curves."""
MAX_CURVES_IN_STUDY = 160
MAX_LEVEL_COLUMNS = 600
"""Time grows with the cube of the columns. Past this, a study's rarest levels are pooled."""


def design_encoder(
    study: Study,
    description: Description,
    *,
    curves: int = 0,
) -> Encoder:
    """Return the columns for a study.

    A number has a line, and up to so many `curves`. All are flat beyond the outer 0.5% of the
    values that vary, so that an extreme value weighs no more than another.
    """
    columns: list[Column] = []
    numbers = sum(isinstance(feature, Number) for feature in study.features.values())
    curves = min(curves, MAX_CURVES, MAX_CURVES_IN_STUDY // max(numbers, 1))
    least = _least_level(study, description)
    for variable, name in enumerate(study.feature_names):
        feature = study.features[name]
        distribution = description.features[variable]
        build = _ColumnBuilder(variable, distribution)
        if isinstance(feature, Number):
            varying = distribution.varying
            low, high = varying.quantiles([TAIL, 1 - TAIL])
            if low == high:
                low, high = feature.range
            # Noise can hide a whole tail, so the line then runs on as far again.
            hides_tail = description.noise > 2 * TAIL * sum(varying.counts)
            margin = high - low if hides_tail else 0
            ends = np.clip([low - margin, high + margin], *feature.range)
            columns.append(build.centred(name, "linear", ends, [0, 1]))
            # Curves grow with the root of the people, and only those who vary can shape them.
            share = sum(varying.counts) / max(sum(distribution.counts), 1)
            columns += build.curves(name, low, high, round(curves * np.sqrt(share)))
        else:
            columns += build.levels(name, feature.levels, least)
        if min(distribution.blanks, sum(distribution.counts)) >= max(
            MIN_COUNT, 2.5 * description.noise
        ):
            columns.append(build.missing_flag(name))
    return Encoder(columns=tuple(columns), subgroups=modelled_subgroups(study, description))


def modelled_subgroups(study: Study, description: Description) -> tuple[Subgroup, ...]:
    sizes = zip(declared_subgroups(study), description.subgroups, strict=True)
    return tuple(
        group
        for group, (people, labelled) in sizes
        if people >= description.min_count and labelled >= MIN_COUNT
    )


def rare_levels(study: Study, description: Description) -> dict[str, list[str]]:
    """Return, by feature, any levels that are too rare to have a term of their own."""
    least = _least_level(study, description)
    by_feature = {}
    for name, distribution in zip(study.feature_names, description.features, strict=True):
        feature = study.features[name]
        if not isinstance(feature, Number) and len(feature.levels) > 2:
            counted = zip(feature.levels, distribution.counts, strict=True)
            if rare := [level for level, count in counted if count < least]:
                by_feature[name] = rare
    return by_feature


def _least_level(study: Study, description: Description) -> float:
    counts = sorted(
        count
        for name, distribution in zip(study.feature_names, description.features, strict=True)
        if study.features[name].type == "category"
        for count in distribution.counts
    )
    crowded_out = counts[-MAX_LEVEL_COLUMNS - 1] + 1e-6 if len(counts) > MAX_LEVEL_COLUMNS else 0
    return max(description.min_count, crowded_out)


class _ColumnBuilder:
    def __init__(self, variable: int, distribution: Distribution) -> None:
        self.variable = variable
        self.distribution = distribution
        total = sum(distribution.counts) + distribution.blanks
        self.blank_share = distribution.blanks / max(total, 1.0)

    def centred(
        self, name: str, role: Role, knots: Floats | list[float], heights: Floats | list[float]
    ) -> Column:
        shares = self.distribution.shares
        at_points = np.interp(self.distribution.points, knots, heights)
        mean = shares @ at_points
        return Column(
            name=name,
            variable=self.variable,
            role=role,
            knots=tuple(knots),
            heights=tuple(np.asarray(heights) - mean),
            blank=0.0,
            spread=np.sqrt(shares @ (at_points - mean) ** 2 * (1 - self.blank_share)),
        )

    def curves(self, name: str, low: float, high: float, most: int) -> list[Column]:
        """Ever wavier curves, uncorrelated with the line and with each other.

        They are the principal components of a random walk over the number's quantiles, which is the
        Demmler–Reinsch basis of a linear smoothing spline. A prior that falls along them favours
        smooth shapes. Knots crowd towards the tails, where rare outcomes gather.
        """
        points = self.distribution.points
        shares = self.distribution.shares
        inner = self.distribution.varying.quantiles(
            np.sin(np.linspace(0, np.pi / 2, 2 * most + 5)[1:-1]) ** 2
        )
        knots = np.unique(np.r_[low, inner.clip(low, high), high])
        tents = np.column_stack([np.interp(points, knots, tent) for tent in np.eye(len(knots))])
        # A little weight at every knot, so that no curve soars where few people are.
        weighted = np.vstack([tents * shares[:, None] ** 0.5, np.eye(len(knots)) * 1e-3**0.5])
        line = np.column_stack([np.ones(len(knots)), (knots - low) / (high - low)])
        walk = np.tri(len(knots), len(knots) - 1, -1)
        walk -= line @ np.linalg.lstsq(weighted @ line, weighted @ walk)[0]
        components = np.linalg.svd(weighted @ walk, full_matrices=False).Vh[
            : min(most, len(knots) - 2)
        ]
        return [
            self.centred(f"{name}, curve {order}", "curve", knots, heights / np.ptp(heights))
            for order, heights in enumerate(components @ walk.T, start=1)
        ]

    def levels(self, name: str, levels: tuple[str, ...], least: float) -> list[Column]:
        """An indicator for each common level, and one for all rare ones if they are enough."""
        counts = np.array(self.distribution.counts)
        groups = [[int(level)] for level in np.flatnonzero(counts >= least)]
        rare = np.flatnonzero(counts < least).tolist()
        if counts[rare].sum() >= least:
            groups.append(rare)
        if len(levels) == 2:  # with noise, a count below `least` may be of more than a few
            groups = [[1]] if counts.min() >= MIN_COUNT or least > MIN_COUNT else []
        elif 0 < len(groups) <= 2:
            groups.remove(max(groups, key=lambda group: counts[group].sum()))
        columns = []
        for group in groups:
            knots = np.unique(np.add.outer(group, [-1.0, 0.0, 1.0]))
            knots = knots[(knots >= 0) & (knots < len(levels))]
            label = f"{name} = {' or '.join(levels[level] for level in group)}"
            columns.append(self.centred(label, "level", knots, np.isin(knots, group).astype(float)))
        return columns

    def missing_flag(self, name: str) -> Column:
        share = self.blank_share
        return Column(
            name=f"{name} missing",
            variable=self.variable,
            role="missing",
            knots=(0.0,),
            heights=(-share,),
            blank=1 - share,
            spread=np.sqrt(share * (1 - share)),
        )
