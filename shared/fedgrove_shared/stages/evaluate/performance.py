"""From the evaluation round's totals, or from rows in one place, to each measure's figures."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np

from fedgrove_shared.arrays import Floats
from fedgrove_shared.outcomes.measures.measure import MAX_KNOTS, Performance
from fedgrove_shared.privacy.contribution import Contribution
from fedgrove_shared.privacy.statistic import Total
from fedgrove_shared.protocol.messages import Totals
from fedgrove_shared.stages.evaluate.messages import Yardstick
from fedgrove_shared.stages.evaluate.site import measured
from fedgrove_shared.stages.site_data import SiteData
from fedgrove_shared.study.definition import Study


def performances(
    totals: Totals, yardstick: Yardstick, study: Study, *, slopes: bool = False
) -> tuple[Performance, ...]:
    """In the order of `Study.measures`. Subgroups and environments are empty if not summed."""
    found, start, bands = [], 0, totals["bands"]
    for measure in study.measures:
        frame, own = (
            yardstick.frame(study, measure),
            slice(start, start + measure.size(yardstick.knots)),
        )
        subgroups, environments = (
            tuple(measure.score(sums[own], total.variance, frame) for sums in total.value)
            if (total := totals.get(name))
            else ()
            for name in ("subgroups", "environments")
        )
        whole = measure.performance(bands.value[own], bands.variance, frame)
        if slopes and whole.score:
            whole = replace(whole, slope=measure.slope(bands.value[own], bands.variance, frame))
        found.append(replace(whole, by_subgroup=subgroups, by_environment=environments[:-1]))
        start = own.stop
    return tuple(found)


def by_site(
    totals: Totals, yardstick: Yardstick, study: Study
) -> tuple[tuple[Performance, ...], ...]:
    """In the order of `Plan.sites`, or empty if they were not summed."""
    if not (total := totals.get("sites")):
        return ()
    each = ({"bands": total._replace(value=sums)} for sums in total.value)
    return tuple(performances(own, yardstick.for_sites, study) for own in each)


def exact_performances(
    linear: Floats, nuisance: Mapping[str, Floats], data: SiteData, *, slopes: bool = False
) -> tuple[Performance, ...]:
    """On one site's rows, for `data.labelled` × tasks of a linear predictor. Nothing is sent."""

    def mean_of(values: Floats) -> Floats:
        means: Floats = np.nansum(values, axis=0) / (~np.isnan(values)).sum(axis=0).clip(1)
        return means

    middle = mean_of(linear)
    spread = np.sqrt(mean_of((linear - middle) ** 2) + 1e-12)
    yardstick = Yardstick(
        middle=middle, spread=spread, nuisance=dict(nuisance), knots=MAX_KNOTS, in_parts=True
    )
    totals = exact_totals(measured(linear, yardstick, data))
    return performances(totals, yardstick, data.study, slopes=slopes)


def exact_totals(contributions: Iterable[tuple[str, Contribution]]) -> Totals:
    """Of one site's own rows. They are flat, but for the subgroups' leading axis."""
    sums: dict[str, Floats] = {name: own.exact().ravel() for name, own in contributions}
    sums.pop("environments", None)
    if "subgroups" in sums:
        sums["subgroups"] = sums["subgroups"].reshape(-1, len(sums["bands"]))
    return {name: Total(value, 0, np.inf) for name, value in sums.items()}
