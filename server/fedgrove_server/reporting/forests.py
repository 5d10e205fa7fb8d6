"""The shared model's performance at each site, summed up as TRIPOD-Cluster asks."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit

from fedgrove_shared.arrays import Floats
from fedgrove_shared.files.spreadsheet import write_table
from fedgrove_shared.metrics.intervals import Estimate, Z
from fedgrove_shared.metrics.meta_analysis import MIN_STUDIES, random_effects
from fedgrove_shared.outcomes.measures.measure import Performance
from fedgrove_shared.protocol.plan import Plan

FORESTS_FILE = "by_site.csv"


class Pooling(NamedTuple):
    """The scale on which a figure is nearest to normal between sites (Snell and others, 2018)."""

    link: Callable[[Floats], Floats]
    inverse: Callable[[Floats], Floats]
    variance: Callable[[Estimate, float], float]
    """On that scale, from an estimate and its value within `limits`."""
    limits: tuple[float, float]


_LOGIT = Pooling(logit, expit, lambda own, p: own.variance / (p * (1 - p)) ** 2, (1e-3, 1 - 1e-3))
_LOG = Pooling(
    np.log, np.exp, lambda own, _: (np.log(own.high / own.value) / Z) ** 2, (1e-3, np.inf)
)
_PLAIN = Pooling(np.positive, np.positive, lambda own, _: own.variance, (-np.inf, np.inf))
_FIGURES = {
    "auc": ("AUC", _LOGIT, 0.5),
    "c": ("C", _LOGIT, 0.5),
    "r2": ("R²", _PLAIN, 0.0),
    "observed_expected": ("Observed ÷ expected", _LOG, 1.0),
    "bias": ("Observed − predicted", _PLAIN, 0.0),
}


class Forest(NamedTuple):
    task: str
    figure: str
    title: str
    name: str
    """The outcome's and the figure's, in words."""
    reference: float
    sites: dict[str, Estimate | None]
    summary: Estimate | None
    new_site: Estimate | None
    """The 95% prediction interval."""

    @property
    def span(self) -> tuple[float, float]:
        shown = [own for own in (*self.sites.values(), self.summary) if own]
        ends = [self.reference, *(end for own in shown for end in (own.low, own.high))]
        margin = 0.1 * (float(np.ptp(ends)) or 1)
        return min(ends) - margin, max(ends) + margin


def write_forests(
    folder: Path, plan: Plan, sites: Sequence[Sequence[Performance]], dropped: Collection[str]
) -> list[Forest]:
    """`sites` is in the order of `Plan.sites`, or empty."""
    kept = {name: own for name, own in zip(plan.sites, sites, strict=False) if name not in dropped}
    if found := [*forests(kept)]:
        write_table(folder / FORESTS_FILE, [line for forest in found for line in _lines(forest)])
    return found


def forests(sites: Mapping[str, Sequence[Performance]]) -> Iterator[Forest]:
    """Discrimination, then calibration, for each measure. Survival's is at the last horizon."""
    for alike in zip(*sites.values(), strict=True):
        measure = alike[0].measure
        figures = [
            {key: own for entry in one.headlines().values() for key, own in entry.items()}
            for one in alike
        ]
        for key in (measure.score_key, "bias" if "bias" in figures[0] else "observed_expected"):
            each = {site: own.get(key) for site, own in zip(sites, figures, strict=True)}
            name, pooling, reference = _FIGURES[key]
            pooled = _pooled([own for own in each.values() if own and own.variance], pooling)
            yield Forest(measure.name, key, measure.title, name, reference, each, *pooled)


def _pooled(shown: list[Estimate], pooling: Pooling) -> tuple[Estimate | None, Estimate | None]:
    if len(shown) < MIN_STUDIES:
        return None, None
    values = np.clip([own.value for own in shown], *pooling.limits)
    variances = np.array([*map(pooling.variance, shown, values)])
    found = random_effects(pooling.link(values), variances)
    summary, new_site = (
        Estimate(value=value, low=low, high=high)
        for value, low, high in (
            pooling.inverse(np.array([found.mean, *ends]))
            for ends in (found.interval, found.prediction)
        )
    )
    return summary, new_site


def _lines(forest: Forest) -> Iterator[dict[str, str | float | None]]:
    rows = [("site", site, own) for site, own in forest.sites.items()]
    for kind, site, own in (
        *rows,
        ("summary", None, forest.summary),
        ("new site", None, forest.new_site),
    ):
        ends = {end: getattr(own, end, None) for end in ("value", "low", "high")}
        yield {"task": forest.task, "figure": forest.figure, "kind": kind, "site": site, **ends}
