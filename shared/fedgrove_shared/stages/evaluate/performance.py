"""Each measure's performance, from an evaluation's totals or from rows that are in one place."""

from collections.abc import Iterable, Sequence

import numpy as np

from fedgrove_shared.disclosure.performance import guarded
from fedgrove_shared.features.description import declared_subgroups
from fedgrove_shared.features.encoder import membership
from fedgrove_shared.metrics.performance import Performance, Samples, Setting, judge
from fedgrove_shared.metrics.samples import Sample
from fedgrove_shared.privacy.contribution import Contribution
from fedgrove_shared.privacy.statistic import Total
from fedgrove_shared.protocol.messages import Totals
from fedgrove_shared.stages.evaluate.messages import SumsLayout, SumsTable
from fedgrove_shared.stages.evaluate.site import Predictions
from fedgrove_shared.study.definition import Study


def performances(
    samples: Sequence[Samples], study: Study, setting: Setting
) -> tuple[Performance, ...]:
    """Both are in the order of `Study.measures`."""
    pairs = zip(study.measures, samples, strict=True)
    tasks = tuple(judge(measure, of_measure, setting) for measure, of_measure in pairs)
    return guarded(tasks) if setting.hides_small_counts else tasks


def samples_from_sums(totals: Totals, layout: SumsLayout, study: Study) -> list[Samples]:
    """Return those of each of `Study.measures`, from whichever of the layout's totals there are."""
    tables = layout.tables(study, "environments" in totals)

    def read(name: str) -> list[dict[str, Sample]]:
        return read_tables(totals[name], tables[name], layout) if name in totals else []

    (whole,) = read("bands")
    (earlier,) = read("horizons") or [{}]
    (at_thresholds,) = read("decisions") or [{}]
    subgroups = read("subgroups")
    environments = read("environments")[:-1]  # the last is of the sites that are in none
    sites = read("sites")
    return [
        Samples(
            whole=whole[measure.name],
            earlier=earlier,
            at_thresholds=at_thresholds,
            subgroups=[part[measure.name] for part in subgroups],
            environments=[part[measure.name] for part in environments],
            sites=[part[measure.name] for part in sites],
        )
        for measure in study.measures
    ]


def read_tables(
    total: Total, tables: Sequence[SumsTable], layout: SumsLayout
) -> list[dict[str, Sample]]:
    """Return each measure's sample by its name, for each group of people that the total is over."""
    ends = np.cumsum([table.size for table in tables])
    return [
        {
            measure.name: measure.from_sums(
                sums, total.variance, bins, layout.nuisance[measure.outcome]
            )
            for (measure, bins), sums in zip(tables, np.split(of_group, ends[:-1]), strict=True)
        }
        for of_group in total.value.reshape(-1, ends[-1])
    ]


def samples_from_rows(predictions: Predictions) -> list[Samples]:
    """Return those of each of `Study.measures`, with its subgroups and its net benefit."""
    study = predictions.study
    in_subgroups = membership(declared_subgroups(study), predictions.rows.values).T
    samples = []
    for measure in study.measures:
        rows = predictions.of(measure)
        whole = measure.from_rows(rows)
        earlier = {part.name: part.from_rows(predictions.of(part)) for part in measure.earlier}
        at_thresholds = earlier | {measure.questions[-1].name: whole}
        subgroups = [measure.from_rows(rows.where(inside)) for inside in in_subgroups]
        samples.append(Samples(whole, earlier, at_thresholds, subgroups))
    return samples


def exact_totals(contributions: Iterable[tuple[str, Contribution]]) -> Totals:
    """Return the flat totals of one table's rows."""
    return {
        name: Total(contribution.exact().ravel(), 0, np.inf) for name, contribution in contributions
    }
