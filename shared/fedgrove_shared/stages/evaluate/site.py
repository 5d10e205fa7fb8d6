"""The site's answer to the evaluation round."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import groupby
from typing import Any

import numpy as np

from fedgrove_shared.arrays import Floats, Ints
from fedgrove_shared.features.description import declared_subgroups
from fedgrove_shared.features.encoder import membership
from fedgrove_shared.metrics.measures.measure import Measure, Predicted, joined
from fedgrove_shared.privacy.contribution import Cells
from fedgrove_shared.stages.calibrate.site import held_out_scores
from fedgrove_shared.stages.evaluate.messages import Evaluate, SumsLayout, SumsTable
from fedgrove_shared.stages.method import SitePart
from fedgrove_shared.stages.site_data import Sample, SiteData
from fedgrove_shared.stages.stage import Contributions, Handlers
from fedgrove_shared.study.definition import Study


@dataclass(frozen=True)
class Predictions:
    """Some rows under one model, as each measure sees them."""

    study: Study
    rows: Sample
    linear: Floats
    """This is rows × tasks."""
    nuisance: Mapping[str, Floats]
    row_weight: float | None = None
    """If this is given, every row has it, in place of a share of its person's weight. Under delayed
    entry a person's rows add up in any case."""
    folds: Ints | None = None
    _by_question: dict[str, Predicted] = field(default_factory=dict, init=False)

    def of(self, measure: Measure) -> Predicted:
        question = measure.questions[-1]
        if question.name not in self._by_question:
            name = measure.outcome
            rows = self.rows.scored(self.study, name, self.linear)
            if self.row_weight and not self.study.outcomes[name].has_entry:
                rows = rows._replace(weights=np.full(len(rows.weights), self.row_weight))
            nuisance = self.nuisance.get(name, np.zeros(0))
            self._by_question[question.name] = question.predicted(rows, nuisance, self.folds)
        return self._by_question[question.name]


def handlers(method: SitePart[Any]) -> Handlers:
    return {Evaluate: partial(evaluate, method)}


def evaluate(method: SitePart[Any], request: Evaluate, data: SiteData) -> Contributions:
    scores = held_out_scores(method, request.parameters, data)
    linear = request.calibration.linear(scores, data.environment)
    predictions = Predictions(data.study, data.labelled, linear, request.layout.nuisance)
    return measured(predictions, request.layout, data.has_environments)


def measured(
    predictions: Predictions, layout: SumsLayout, has_environments: bool = False
) -> Iterator[tuple[str, Cells]]:
    """Yield the terms of each of `SumsLayout.statistics`."""
    for name, tables in layout.tables(predictions.study, has_environments).items():
        counts = tallied(tables, [predictions.of(table.measure) for table in tables])
        yield name, _by_subgroup(counts, predictions) if name == "subgroups" else counts


def tallied(tables: Sequence[SumsTable], rows: Sequence[Predicted]) -> Cells:
    """Return the tables side by side, given the rows of each."""
    tallies = (
        (table.measure.tally(predicted, table.bins), table.size)
        for table, predicted in zip(tables, rows, strict=True)
    )
    return Cells(rows[0].people, *joined(*tallies), sum(table.size for table in tables))


def _by_subgroup(counts: Cells, predictions: Predictions) -> Cells:
    """Return the same counts under a leading axis of `declared_subgroups`."""
    cells = []
    amounts = []
    start = 0
    declared = declared_subgroups(predictions.study)
    for _, subgroups in groupby(declared, lambda group: group.attribute):
        inside = membership(tuple(subgroups), predictions.rows.values)
        cells.append(counts.cells + counts.size * (start + inside.argmax(axis=1))[:, None])
        amounts.append(counts.amounts * inside.any(axis=1, keepdims=True))
        start += inside.shape[1]
    return Cells(counts.people, np.hstack(cells), np.hstack(amounts), counts.size * start)
