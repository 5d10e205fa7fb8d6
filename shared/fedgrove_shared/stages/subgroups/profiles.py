"""δ and prevalence in each crossed subgroup, at one site and over all."""

from dataclasses import replace
from typing import Self

import numpy as np

from fedgrove_shared.arrays import Floats, Shapes
from fedgrove_shared.features.description import MIN_COUNT, Description
from fedgrove_shared.features.encoder import Encoder
from fedgrove_shared.protocol.messages import Totals
from fedgrove_shared.protocol.plan import Plan
from fedgrove_shared.schema import Array, Schema
from fedgrove_shared.small_counts import SLACK, STAND_IN, is_small, parts_to_tens, to_tens
from fedgrove_shared.stages.site_data import Sample
from fedgrove_shared.stages.subgroups.cells import CellGrid
from fedgrove_shared.stages.subgroups.indicators import design_indicators
from fedgrove_shared.stages.subgroups.tally import IndicatorCounts, IndicatorTally
from fedgrove_shared.study.definition import Study
from fedgrove_shared.study.dimensions import Dimensions

MAX_NOISE = 0.05
"""A share is left blank if the standard deviation of its noise is larger."""
THRIFTY_WEIGHT = 0.3
"""A tally of only the classes then takes 3% of one round's budget."""
THRIFTY_SIZE = 2**15


class CellProfile(Schema):
    """Each array is tasks × cells, over the labelled rows of one site or of all."""

    labelled: Array
    positives: Array
    delta: Array
    """δ is the mean over indicators of |P(on | positive) − P(off | positive)|, or −1 if unknown."""
    noise: float = 0.0
    """This is the standard deviation of the noise in a count."""

    @classmethod
    def of(cls, counts: IndicatorCounts, least_positives: int) -> Self:
        positives = counts.positives[..., 0].T
        width = counts.on.shape[-1]
        on = (counts.positives_on / counts.positives.clip(1e-9)).clip(0, 1)
        noise = max(counts.variance, counts.class_variance) ** 0.5
        known = positives >= max(least_positives - SLACK, noise / MAX_NOISE)
        delta = np.abs(2 * on - 1).sum(axis=-1).T / max(width, 1)
        return cls(
            labelled=counts.labelled[..., 0].T,
            positives=positives,
            delta=np.where(known & (width > 0), delta, -1.0),
            noise=counts.class_variance**0.5,
        )

    def coarsened(self) -> Self:
        """Round the exact sums of all sites: each class to tens, and δ down to hundredths.

        A subgroup of a few labels is left empty. A small class takes its expected size, from the
        task's prevalence, as far as a small count can.
        """
        classes = np.stack([self.labelled - self.positives, self.positives], axis=-1)
        rounded = np.apply_along_axis(parts_to_tens, -1, classes)
        labelled = to_tens(self.labelled)
        totals = to_tens(classes.sum(axis=1, keepdims=True)) + STAND_IN
        expected = labelled[..., None] * totals / totals.sum(axis=-1, keepdims=True)
        rounded = np.where(is_small(classes), expected.clip(STAND_IN / 2, 1.5 * STAND_IN), rounded)
        rounded[labelled == 0] = 0
        delta = np.where(self.delta < 0, self.delta, np.floor(100 * self.delta + SLACK) / 100)
        return type(self)(labelled=rounded.sum(axis=-1), positives=rounded[..., 1], delta=delta)

    def prevalence(self, least_labels: int) -> Floats:
        known = self.labelled >= max(least_labels - SLACK, self.noise / MAX_NOISE)
        return np.where(known, self.positives / self.labelled.clip(1), np.nan)


class SubgroupProfiles(Schema):
    """A method keeps these in its parameters, for `licence` to read."""

    cells: CellGrid
    indicators: Encoder
    everywhere: CellProfile

    @classmethod
    def design(cls, study: Study, description: Description, *, absences: bool = False) -> Self:
        """Return profiles with nothing measured yet. The cells' attributes have no indicators."""
        cells = CellGrid.design(study, description)
        indicators = design_indicators(study, description, cells.variables, absences=absences)
        nobody = np.zeros((len(study.tasks), cells.count))
        blank = CellProfile(labelled=nobody, positives=nobody, delta=nobody - 1)
        return cls(cells=cells, indicators=indicators, everywhere=blank)

    def tally(self, prevalence: Floats, weight: float = 1.0) -> IndicatorTally:
        """Return what a request includes to learn the figures for all sites."""
        parts = {"cells": self.cells, "indicators": self.indicators, "prevalence": prevalence}
        return IndicatorTally(name="in each subgroup", weight=weight, **parts)

    def thrifty_tally(self, plan: Plan, prevalence: Floats) -> IndicatorTally:
        """Return a tally that serves only the table, and so asks for δ only if that is cheap."""
        tally = self.tally(prevalence, THRIFTY_WEIGHT)
        if plan.epsilon or self.everywhere.delta.size * self.indicators.width > THRIFTY_SIZE:
            return tally.model_copy(update={"indicators": Encoder(columns=())})
        return tally

    def measured(self, tally: IndicatorTally, totals: Totals) -> Self:
        profile = CellProfile.of(tally.read(totals), MIN_COUNT)
        everywhere = profile if profile.noise else profile.coarsened()
        return self.model_copy(update={"everywhere": everywhere})

    def at_site(self, rows: Sample) -> CellProfile:
        """Return the site's own profile, which counts rows and not people."""
        rows = replace(rows, people=np.arange(len(rows)))
        return CellProfile.of(self.tally(np.zeros(rows.labels.shape[1])).exactly(rows), 1)


def profile_shapes(profiles: SubgroupProfiles, sizes: Dimensions) -> Shapes:
    profile = profiles.everywhere
    for array in (profile.labelled, profile.positives, profile.delta):
        yield array, (sizes.tasks, profiles.cells.count)
