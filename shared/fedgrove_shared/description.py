"""The opening rounds, and what they tell the coordinator about the federation's records."""

import sys
from itertools import pairwise
from typing import Annotated

import numpy as np

from fedgrove_shared.encoder import Subgroup
from fedgrove_shared.messages import Release, Request, Shapes, Sums
from fedgrove_shared.plan import Plan
from fedgrove_shared.records import Array, Floats, Record
from fedgrove_shared.study import Number, Study

MIN_COUNT = 10
"""Below this noisy count, a level or subgroup is folded, and a report hides the figure."""
GRID_POINTS = 65


def declared_subgroups(study: Study) -> tuple[Subgroup, ...]:
    subgroups = []
    for name, attribute in sorted(study.population.items()):
        feature = study.features[attribute.column]
        if isinstance(feature, Number):
            cuts = attribute.cuts
            edges = [-sys.float_info.max, *cuts, sys.float_info.max]
            between = [f"{low:g} to under {high:g}" for low, high in pairwise(cuts)]
            names = [f"under {cuts[0]:g}", *between, f"{cuts[-1]:g} and over"]
        else:
            edges, names = list(range(len(feature.levels) + 1)), list(feature.levels)
        variable = study.feature_names.index(attribute.column)
        subgroups += [
            Subgroup(attribute=name, name=label, variable=variable, low=low, high=high)
            for label, (low, high) in zip(names, pairwise(edges), strict=True)
        ]
    return tuple(subgroups)


def census_grids(study: Study) -> list[Floats]:
    """For each feature, the points to which the census rounds its values."""
    features = [study.features[name] for name in study.feature_names]
    return [
        np.linspace(*feature.range, GRID_POINTS)
        if isinstance(feature, Number)
        else np.arange(len(feature.levels), dtype=float)
        for feature in features
    ]


class CensusCounts(Sums):
    rows: Annotated[Array, Release("the number of records, and of those with an outcome")]
    environment_rows: Annotated[
        Array, Release("the same two counts within the site's environment", by_environment=True)
    ]
    values: Annotated[Array, Release("records in each level or band of each variable")]
    blanks: Annotated[Array, Release("records in which each variable is missing")]
    fractions: Annotated[Array, Release("records in which each variable is not a whole number")]
    classes: Annotated[Array, Release("records without and with each outcome")]
    subgroups: Annotated[Array, Release("records, and those with an outcome, in each subgroup")]


class Census(Request[CensusCounts]):
    kind = "census"
    purpose = "Count the records, to scale the variables and describe the study population."
    answer_type = CensusCounts

    def shapes(self, plan: Plan) -> Shapes:
        study = plan.study
        return {
            "rows": (2,),
            "environment_rows": (2,),
            "values": (sum(map(len, census_grids(study))),),
            "blanks": (len(study.features),),
            "fractions": (len(study.features),),
            "classes": (len(study.tasks), 2),
            "subgroups": (len(declared_subgroups(study)), 2),
        }


class HistogramCounts(Sums):
    values: Annotated[Array, Release("records in each finer band of each number variable")]


class Histograms(Request[HistogramCounts]):
    kind = "histograms"
    purpose = "Count the records in finer bands, to find where each number's values lie."
    answer_type = HistogramCounts
    limit = 2

    grids: tuple[tuple[float, ...], ...]
    """Rising points for each feature; none for a feature that is not a number."""

    def shapes(self, plan: Plan) -> Shapes:
        return {"values": (sum(map(len, self.grids)),)}


class Distribution(Record):
    """Noisy counts of one feature at each of its levels, or nearest to each of some numbers."""

    points: tuple[float, ...]
    counts: tuple[float, ...]
    blanks: float

    @property
    def shares(self) -> Floats:
        """Among the rows that have a value."""
        counts = np.array(self.counts) + 1e-9
        shares: Floats = counts / counts.sum()
        return shares

    def quantiles(self, levels: Floats | list[float]) -> Floats:
        places = np.searchsorted(np.cumsum(self.shares), levels)
        return np.array(self.points)[np.minimum(places, len(self.points) - 1)]


class Description(Record):
    """Noisy counts over all sites. None is negative."""

    rows: float
    labelled: float
    environment_rows: tuple[tuple[float, float], ...]
    """All rows and labelled rows, in the order of `Plan.environments`."""
    features: tuple[Distribution, ...]
    """In the order of `Study.feature_names`."""
    classes: tuple[tuple[float, float], ...]
    """Negatives and positives of each task."""
    subgroups: tuple[tuple[float, float], ...]
    """All rows and labelled rows, in the order of `declared_subgroups`."""

    @property
    def prevalence(self) -> Floats:
        negatives, positives = np.array(self.classes).T
        smoothed: Floats = (positives + 0.5) / (negatives + positives + 1)
        return smoothed
