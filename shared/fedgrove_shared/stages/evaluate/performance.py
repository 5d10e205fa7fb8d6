"""From the evaluation round's totals to each measure's figures."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from fedgrove_shared.arrays import Floats
from fedgrove_shared.disclosure.performance import guarded, guarded_sites
from fedgrove_shared.outcomes.measures.measure import Performance
from fedgrove_shared.privacy.contribution import Contribution
from fedgrove_shared.privacy.statistic import Total
from fedgrove_shared.protocol.messages import Totals
from fedgrove_shared.stages.evaluate.messages import Yardstick
from fedgrove_shared.study.definition import Study


def performances(
    totals: Totals,
    yardstick: Yardstick,
    study: Study,
    *,
    slopes: bool = False,
    hides_small_counts: bool = False,
) -> tuple[Performance, ...]:
    """In the order of `Study.measures`. Subgroups and environments are empty if not summed."""
    found: list[Performance] = []
    start, bands = 0, totals["bands"]
    for measure in study.measures:
        frame, own = (
            yardstick.frame(study, measure)._replace(hides_small_counts=hides_small_counts),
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
        if hides_small_counts:
            whole = guarded(whole, bands.value[own], frame, found)
        found.append(replace(whole, by_subgroup=subgroups, by_environment=environments[:-1]))
        start = own.stop
    return tuple(found)


def by_site(
    totals: Totals, yardstick: Yardstick, study: Study, *, hides_small_counts: bool
) -> tuple[tuple[Performance, ...], ...]:
    """In the order of `Plan.sites`, or empty if they were not summed."""
    if not (total := totals.get("sites")):
        return ()

    def of_site(sums: Floats) -> tuple[Performance, ...]:
        return performances({"bands": total._replace(value=sums)}, yardstick.for_sites, study)

    sites = tuple(map(of_site, total.value))
    if not hides_small_counts:
        return sites
    of_no_one = of_site(np.zeros_like(total.value[0]))
    by_measure = map(guarded_sites, zip(*sites, strict=True), of_no_one)
    return tuple(zip(*by_measure, strict=True))


def exact_totals(contributions: Iterable[tuple[str, Contribution]]) -> Totals:
    """Of one site's own rows. They are flat, but for the subgroups' leading axis."""
    sums: dict[str, Floats] = {name: own.exact().ravel() for name, own in contributions}
    sums.pop("environments", None)
    if "subgroups" in sums:
        sums["subgroups"] = sums["subgroups"].reshape(-1, len(sums["bands"]))
    return {name: Total(value, 0, np.inf) for name, value in sums.items()}
