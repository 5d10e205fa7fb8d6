"""The population-aware hierarchy's experiment: one site keeps few labels, and the others all."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from fedgrove_client.tables.rows import Rows
from fedgrove_shared.arrays import Flags, Floats
from fedgrove_shared.features.description import declared_subgroups
from fedgrove_shared.schema import Array, Schema
from fedgrove_shared.stages.subgroups.cells import CellGrid
from fedgrove_shared.study.definition import Study
from fedgrove_simulation.comparison import metrics, text
from fedgrove_simulation.comparison.models import run_model, title_of
from fedgrove_simulation.comparison.splits import TrainTestSplit, draws, keep_outcomes

PERCENTS = (0, 5, 10, 15, 20, 25)
HEADLINE_PERCENT = 20
MODELS = ("joint", "hier-pop", "hier", "target-only", "pooled-logistic", "feda", "feda-pop")
EVERYONE = "everyone"


class Case(NamedTuple):
    model: str
    target: str
    percent: int
    seed: int


class TargetTrial(Schema):
    auc: dict[str, Array]
    """These are the target's, with jackknife replicates, for `EVERYONE` and each subgroup."""
    converged: bool


def run_case(study: Study, sites: Mapping[str, Rows], case: Case) -> TargetTrial:
    """The target keeps nested shares of its labels, and is tested on rows that no share holds."""
    rows = sites[case.target]
    places = draws({case.target: rows}, case.seed)[case.target]
    kept = places < case.percent
    test = places >= max(PERCENTS)
    # A group that the target is tested on must not be learned from another site.
    tested = rows.split_keys[test] if study.columns.group else np.zeros(0, np.uint64)
    training = {
        n: keep_outcomes(of_site, ~np.isin(of_site.split_keys, tested))
        for n, of_site in sites.items()
    }
    training[case.target] = keep_outcomes(rows, kept)
    attempt = run_model(case.model, study, training, case.seed)

    def auc_among(people: Flags) -> Floats:
        roles = ({case.target: flags} for flags in (kept, np.zeros_like(kept), test & people))
        return metrics.score(
            study, TrainTestSplit({case.target: rows}, *roles), attempt.probabilities
        )["auc"]

    cells = CellGrid.crossing(declared_subgroups(study))
    cell = cells.of(rows.values)
    names = cells.names
    by_subgroup = {names[place]: auc_among(cell == place) for place in np.unique(cell)}
    defined = {name: auc for name, auc in by_subgroup.items() if not np.isnan(auc[0])}
    return TargetTrial(auc={EVERYONE: auc_among(test), **defined}, converged=attempt.converged)


@dataclass(frozen=True)
class FewLabels:
    trials: Mapping[Case, TargetTrial]
    """Every model has every case. The first model is the reference."""

    @cached_property
    def models(self) -> list[str]:
        return list(dict.fromkeys(case.model for case in self.trials))

    @cached_property
    def targets(self) -> list[str]:
        return list(dict.fromkeys(case.target for case in self.trials))

    @property
    def not_converged(self) -> list[str]:
        return sorted({case.model for case, trial in self.trials.items() if not trial.converged})

    def aucs(
        self, model: str, percent: int, targets: Sequence[str], people: str = EVERYONE
    ) -> list[Floats]:
        """For each seed, the mean over those of the targets that have an AUC."""
        by_seed: dict[int, list[Floats]] = {}
        for case, trial in self.trials.items():
            wanted = (case.model, case.percent) == (model, percent) and case.target in targets
            if wanted and people in trial.auc:
                by_seed.setdefault(case.seed, []).append(trial.auc[people])
        return [metrics.mean_of_defined(by_seed[seed]) for seed in sorted(by_seed)]

    def auc(
        self, model: str, percent: int, targets: Sequence[str], people: str = EVERYONE
    ) -> float:
        return metrics.interval(self.aucs(model, percent, targets, people)).mean

    def difference(self, model: str, percent: int = HEADLINE_PERCENT) -> metrics.Interval:
        """This model's mean AUC over the targets, less the reference's."""
        both = (self.aucs(name, percent, self.targets) for name in (model, self.models[0]))
        return metrics.paired_interval(*both)

    def rows(self) -> list[dict[str, Any]]:
        return [
            {**case._asdict(), "subgroup": people, "auc": None if math.isnan(auc[0]) else auc[0]}
            for case, trial in self.trials.items()
            for people, auc in trial.auc.items()
        ]

    def targets_table(self) -> str:
        """Return the table at `HEADLINE_PERCENT`."""
        columns = [*([target] for target in self.targets), self.targets]
        rows = [
            [
                title_of(model),
                *(text.figure(self.auc(model, HEADLINE_PERCENT, column)) for column in columns),
                text.difference(self.difference(model)) if position else "",
            ]
            for position, model in enumerate(self.models)
        ]
        header = ["Model", *map(text.as_text, self.targets), "Mean", f"Less {self.models[0]}"]
        return text.text_table(header, rows)

    def percents_table(self) -> str:
        """Means over the targets."""
        rows = [
            [title_of(model), *(text.figure(self.auc(model, p, self.targets)) for p in PERCENTS)]
            for model in self.models
        ]
        return text.text_table(["Model", *(f"{percent}%" for percent in PERCENTS)], rows)

    def subgroups_table(self) -> str:
        """At `HEADLINE_PERCENT`, as means over the targets at which the subgroup has an AUC."""
        everyone = {people for trial in self.trials.values() for people in trial.auc}
        rows = [
            [
                text.as_text(people),
                *(
                    text.figure(self.auc(model, HEADLINE_PERCENT, self.targets, people))
                    for model in self.models
                ),
            ]
            for people in sorted(everyone - {EVERYONE})
        ]
        return text.text_table(["Subgroup", *map(title_of, self.models)], rows) if rows else ""


def cases(models: Sequence[str], targets: Sequence[str], seeds: Sequence[int]) -> list[Case]:
    return [
        Case(m, t, p, seed) for m in models for t in targets for p in PERCENTS for seed in seeds
    ]
