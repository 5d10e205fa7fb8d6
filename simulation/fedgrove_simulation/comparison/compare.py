"""Models on the same splits: their scores, their costs, and how each differs from the first."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fedgrove_client.tables.rows import Rows
from fedgrove_shared.errors import UserError
from fedgrove_shared.schema import Array, Schema
from fedgrove_shared.study.definition import Study
from fedgrove_simulation.comparison import metrics, text
from fedgrove_simulation.comparison.models import is_pooled, run_model, title_of, unfittable
from fedgrove_simulation.comparison.splits import TrainTestSplit, random_split

SHOWN = {"auc": "AUC", "brier": "Brier", "f1": "Macro F1"}
"""Every comparison has these scores, though its rows may leave one undefined."""
LABELS = {"auc": "AUC", "c": "C", "r2": "R²", "deviance_explained": "Deviance explained", **SHOWN}


class Trial(Schema):
    """One model on one split."""

    scores: dict[str, Array]
    """These have classes from thresholds chosen on the validation rows."""
    untuned: dict[str, Array]
    """These are the scores of the likeliest classes."""
    seconds: float
    rounds: int | None
    bytes: int | None
    converged: bool


def run_trial(name: str, study: Study, split: TrainTestSplit, seed: int) -> Trial:
    attempt = run_model(name, study, split.training, seed)
    return Trial(
        scores=metrics.score(study, split, attempt.probabilities),
        untuned=metrics.class_scores(study, split, attempt.probabilities, tuned=False),
        seconds=attempt.seconds,
        rounds=attempt.rounds,
        bytes=attempt.bytes,
        converged=attempt.converged,
    )


def default_models(study: Study) -> list[str]:
    """The study's method, the ablations that would change it, and the quick baselines."""
    applies = {
        "joint-no-population": bool(study.population),
        "joint-no-environments": bool(study.environments),
        "joint-no-low-rank": len(study.tasks) > 1,
    }
    ablations = [name for name in applies if applies[name] and study.model.method == "joint"]
    baselines = ["target-only", "pooled-logistic", "pooled-intercepts", "feda", "feda-pop"]
    others = [name for name in ("logistic", *baselines) if not unfittable(name, study)]
    return list(dict.fromkeys([study.model.method, *ablations, *others]))


def plan_splits(
    study: Study,
    sites: Mapping[str, Rows],
    train: float,
    validation: float,
    count: int | None,
    seed: int,
) -> list[TrainTestSplit]:
    """With no `count`, a small study gets more splits: it needs them, and can afford them."""
    labels = sum(rows.labelled for rows in sites.values()) * len(study.tasks)
    count = count or (5 if labels <= 5_000 else 3 if labels <= 30_000 else 1)
    splits = [random_split(sites, train, validation, seed + offset) for offset in range(count)]
    for role, flags in {"train": splits[0].train, "test": splits[0].test}.items():
        if not any(rows.take(flags[name]).labelled for name, rows in sites.items()):
            raise UserError(
                f"No row with an outcome is left to {role} on, with {train:g}% for training and "
                f"{validation:g}% for validation."
            )
    return splits


@dataclass(frozen=True)
class Comparison:
    trials: Mapping[str, Sequence[Trial]]
    """Each model has a trial on each split. The first model is the reference."""

    @property
    def reference(self) -> str:
        return next(iter(self.trials))

    @property
    def shown(self) -> dict[str, str]:
        """Return those of `LABELS` that the outcomes and rows define, or else the AUC."""
        scored = (key for key in LABELS if key in self.trials[self.reference][0].scores)
        defined = [key for key in scored if not math.isnan(self.value(self.reference, key).mean)]
        return {key: LABELS[key] for key in defined or ["auc"]}

    def value(self, name: str, metric: str) -> metrics.Interval:
        return metrics.interval([trial.scores[metric] for trial in self.trials[name]])

    def difference(self, name: str, metric: str) -> metrics.Interval:
        """This model's score less the reference's."""
        both = (self.trials[name], self.trials[self.reference])
        return metrics.paired_interval(
            *([trial.scores[metric] for trial in trials] for trials in both)
        )

    def costs(self, name: str) -> dict[str, float | None]:
        """The most rounds and bytes of any split, and the median time."""
        trials = self.trials[name]
        return {
            "rounds": max(trial.rounds or 0 for trial in trials) or None,
            "bytes": max(trial.bytes or 0 for trial in trials) or None,
            "seconds": float(np.median([trial.seconds for trial in trials])),
        }

    @property
    def not_converged(self) -> list[str]:
        return [
            name for name, trials in self.trials.items() if not all(t.converged for t in trials)
        ]

    def rows(self) -> list[dict[str, Any]]:
        """A flat record for each model, with None for a figure that the rows do not define."""
        rows = []
        for name, trials in self.trials.items():
            row: dict[str, Any] = {"model": name, "pooled": is_pooled(name)}
            for metric in trials[0].scores:
                row |= _fields(metric, self.value(name, metric))
                row |= _fields(f"{metric}_difference", self.difference(name, metric))
            rows.append(row | self.costs(name) | {"converged": name not in self.not_converged})
        return rows

    def scores_table(self) -> str:
        rows = [
            [
                title_of(name) + (" (NOT CONVERGED)" if name in self.not_converged else ""),
                *(text.figure(self.value(name, metric).mean, 4) for metric in self.shown),
                *cost_cells(**self.costs(name)),
            ]
            for name in self.trials
        ]
        return text.text_table(
            ["Model", *self.shown.values(), "Rounds", "kB sent", "Seconds"], rows
        )

    def differences_table(self) -> str:
        first = next(iter(self.shown))
        rows = [
            [
                title_of(name),
                *(text.difference(self.difference(name, metric)) for metric in self.shown),
                text.verdict(self.difference(name, first)) if first != "brier" else text.NO_FIGURE,
            ]
            for name in list(self.trials)[1:]
        ]
        return text.text_table(
            [f"Less {self.reference}", *self.shown.values(), f"Its {LABELS[first]} is"], rows
        )


def _fields(prefix: str, interval: metrics.Interval) -> dict[str, float | None]:
    names = (prefix, f"{prefix}_low", f"{prefix}_high")
    return {n: None if math.isnan(v) else v for n, v in zip(names, interval, strict=True)}


def cost_cells(rounds: float | None, bytes: float | None, seconds: float | None) -> list[str]:
    sent = [f"{rounds}", f"{bytes / 1000:,.0f}"] if rounds and bytes else [text.NO_FIGURE] * 2
    return [*sent, f"{seconds:.2f}"]
