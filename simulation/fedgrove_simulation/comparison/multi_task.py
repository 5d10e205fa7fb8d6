"""The second paper's experiment: 70/15/15 splits, a grid search, and scores of classes."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from fedgrove_client.tables.rows import Rows
from fedgrove_shared.errors import UserError
from fedgrove_shared.files.spreadsheet import write_table
from fedgrove_shared.methods import settings_of
from fedgrove_shared.study.definition import Study
from fedgrove_simulation.baselines import BASELINES
from fedgrove_simulation.comparison import grid_search, plots, text
from fedgrove_simulation.comparison.compare import Comparison, Trial, plan_splits, run_trial
from fedgrove_simulation.comparison.convergence import NETWORKS, RoundScore, learning_curve
from fedgrove_simulation.comparison.models import is_pooled, title_of

TRAIN = 70
VALIDATION = 15
SHOWN = {"f1": "Macro F1", "precision": "Precision", "recall": "Recall", "accuracy": "Accuracy"}


def default_models() -> list[str]:
    baselines = ("single-task-transformer", "shared-layers", "nc-cmtl", "xgboost")
    installed = [name for name in baselines if BASELINES[name].available]
    return ["transformer", "low-rank-auc", "joint", *installed]


@dataclass(frozen=True)
class MultiTask:
    trials: dict[str, list[Trial]]
    """Each model has a trial for each seed."""
    search: list[dict[str, Any]] = field(default_factory=list)
    """A record for each seed and candidate."""
    curves: dict[str, list[RoundScore]] = field(default_factory=dict)
    """On the first seed's split."""

    @property
    def not_converged(self) -> list[str]:
        return Comparison(self.trials).not_converged

    def rows(self) -> list[dict[str, Any]]:
        """Means and standard deviations over seeds, with None for a figure that is undefined."""
        rows = []
        for name, trials in self.trials.items():
            row: dict[str, Any] = {"model": name, "pooled": is_pooled(name)}
            each = {metric: [trial.scores[metric][0] for trial in trials] for metric in SHOWN}
            each["likeliest_f1"] = [trial.untuned["f1"][0] for trial in trials]
            for metric, values in each.items():
                deviation = np.std(values, ddof=1) if len(values) > 1 else math.nan
                for key, value in {metric: np.mean(values), f"{metric}_sd": deviation}.items():
                    row[key] = None if math.isnan(value) else float(value)
            rows.append(row | {"converged": name not in self.not_converged})
        return rows

    def markdown(self) -> str:
        titles = {**SHOWN, "likeliest_f1": "Macro F1, likeliest class"}
        cells = [
            [
                title_of(row["model"]) + ("" if row["converged"] else " (NOT CONVERGED)"),
                *(_with_deviation(row[metric], row[f"{metric}_sd"]) for metric in titles),
            ]
            for row in self.rows()
        ]
        chosen = [
            f"Seed {row['seed']}: {_settings_text(row)}." for row in self.search if row["chosen"]
        ]
        parts = [
            text.text_table(["Model", *titles.values()], cells),
            text.POOLED_NOTE if any(map(is_pooled, self.trials)) else "",
            " ".join(["The grid search chose these settings.", *chosen]) if chosen else "",
        ]
        return "\n\n".join(filter(None, parts))

    def write(self, folder: Path) -> None:
        if self.search:
            write_table(folder / "grid.csv", self.search)
        points = [{"model": n, **p._asdict()} for n, curve in self.curves.items() for p in curve]
        if points:
            write_table(folder / "convergence.csv", points)
            self._plot(folder / "convergence.png")

    def _plot(self, path: Path) -> None:
        figure = Figure(figsize=(9, 3.6), layout="constrained")
        by_epoch, by_time = figure.subplots(1, 2, sharey=True)
        for name, curve in self.curves.items():
            epochs, seconds, f1 = np.array(curve).T
            style = "--" if is_pooled(name) else "-"
            by_epoch.plot(epochs, f1, style, label=title_of(name))
            by_time.plot(seconds, f1, style)
        by_epoch.set(xlabel="Epochs (rounds, for transformer)", ylabel="Validation macro F1")
        by_time.set(xlabel="Seconds")
        by_epoch.legend(frameon=False, title=plots.POOLED_NOTE, title_fontsize="small")
        figure.savefig(path, dpi=plots.DOTS_PER_INCH)


def run_experiment(
    study: Study,
    sites: Mapping[str, Rows],
    methods: Sequence[str] | None = None,
    *,
    seeds: int = 3,
    first_seed: int = 0,
    grid: str = "small",
    folds: int = 5,
    on_fit: Callable[[str], None] = lambda description: None,
) -> MultiTask:
    """Each seed has its own split and its own search, so no test row helps to choose a setting."""
    result = MultiTask({name: [] for name in methods or default_models()})
    candidates = grid_search.candidates_in(grid if "transformer" in result.trials else "none")
    for candidate in candidates:
        settings_of(study.with_method("transformer", **candidate))
    splits = plan_splits(study, sites, TRAIN, VALIDATION, seeds, first_seed)
    if not any(rows.take(splits[0].validation[site]).labelled for site, rows in sites.items()):
        raise UserError("No row with an outcome is left to choose thresholds on.")

    for seed, split in enumerate(splits, start=first_seed):
        seeded = study.with_method("transformer", seed=seed)
        best = 0
        if len(candidates) > 1:
            inner = grid_search.inner_splits(split, folds, seed)
            scores = []
            for number, candidate in enumerate(candidates, start=1):
                on_fit(f"Seed {seed}: candidate {number} of {len(candidates)}")
                scores.append(grid_search.weighted_f1(seeded, candidate, inner, seed))
            best = int(np.argmax(scores))
            result.search.extend(
                {"seed": seed, **candidate, "weighted_f1": scores[place], "chosen": place == best}
                for place, candidate in enumerate(candidates)
            )
        tuned = seeded.with_method("transformer", **candidates[best])
        for name, trials in result.trials.items():
            on_fit(f"Seed {seed}: {name}")
            trials.append(run_trial(name, tuned, split, seed))
            if name in NETWORKS and seed == first_seed:
                result.curves[name] = learning_curve(name, tuned, split, seed)
    return result


def _with_deviation(mean: float | None, deviation: float | None) -> str:
    if mean is None:
        return text.NO_FIGURE
    return text.figure(mean) + ("" if deviation is None else f" ± {text.figure(deviation)}")


def _settings_text(row: dict[str, Any]) -> str:
    facts = ("seed", "weighted_f1", "chosen")
    return ", ".join(f"{key} = {value}" for key, value in row.items() if key not in facts)
