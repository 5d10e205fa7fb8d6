"""The rows on real studies: against the peers, and in rounds and bytes."""

import runpy
import tomllib
from collections.abc import Iterator
from pathlib import Path
from statistics import fmean

import numpy as np
import pandas as pd
from peers.environment import DRIVERS, ON_LOOPBACK_ONLY
from speed_bench import Bench, Line, Run, Target
from speed_process import Cost, measure, middle, size

LABELLED_PERCENT = 20


class Split:
    """A real table with its test rows' outcomes blanked: FLamby's for heart, else score.py's."""

    def __init__(self, bench: Bench, name: str, repeat: int = 0) -> None:
        self.bench, self.scorer = bench, runpy.run_path(str(bench.real("score.py")))
        self.study_file = bench.real(f"studies/{name}.toml")
        self.study = tomllib.loads(self.study_file.read_text())
        self.table = self.scorer["read_table"](bench.real(f"data/{name}.csv"))
        if "split" in self.table:
            self.test = (self.table.pop("split") == "test").to_numpy()
        else:
            draw = self.table.pop("draw").astype(int).to_numpy()
            self.test = (draw + 20 * repeat) % 100 >= LABELLED_PERCENT
        self.site = self.table["site"].to_numpy(str)
        self.tasks = self.scorer["tasks_of"](self.study, self.table)
        self.table_file = bench.scratch / f"{name}-{repeat}.csv"
        blanked = self.table.copy()
        blanked.loc[self.test, list(self.study["outcomes"])] = None
        blanked.to_csv(self.table_file, index=False)

    def simulate(self, *flags: str, repeats: int = 1) -> Run:
        return self.bench.simulate(self.study_file, self.table_file, *flags, repeats=repeats)

    def risks(self, run: Run) -> np.ndarray:
        """Rows × scored tasks."""
        files = run.folder.glob("sites/*/predictions.csv")
        found = pd.concat(pd.read_csv(file, dtype={"id": str}) for file in files).set_index("id")
        found = found.loc[self.table["id"]]
        return np.column_stack([found[task.columns].sum(axis=1) for task in self.tasks])

    def auc(self, risks: np.ndarray) -> float:
        return self.scorer["score"](self.tasks, risks, self.site, self.test)["auc"]

    def accuracy(self, risks: np.ndarray) -> float:
        """FLamby's figure: the mean over sites."""
        right = pd.Series((risks[:, 0] > 0.5) == self.tasks[0].truth)
        return right[self.test].groupby(self.site[self.test]).mean().mean()


def heart(bench: Bench) -> Iterator[Line]:
    split = Split(bench, "heart")
    flare, flare_risks = _flare(split)
    against = f"NVIDIA FLARE: {flare}, accuracy {split.accuracy(flare_risks):.3f}"
    for method, times in (("logistic", 10), ("joint", 5)):
        run = split.simulate("--method", method, repeats=bench.repeats)
        figure = f"{run.cost}, accuracy {split.accuracy(split.risks(run)):.3f}"
        target = Target.faster(run.cost.seconds, flare.seconds, times)
        yield Line(f"Heart, `{method}`", figure, against, target, run.fault)


def against_libauc(name: str, bench: Bench) -> Iterator[Line]:
    python, splits = bench.peer_python(), [Split(bench, name, r) for r in range(bench.splits)]
    runs, peers = zip(*((s.simulate(), _libauc(python, s)) for s in splits), strict=True)
    ours, theirs = middle([run.cost for run in runs]), middle([cost for cost, _ in peers])
    auc = fmean(split.auc(split.risks(run)) for split, run in zip(splits, runs, strict=True))
    their_auc = fmean(auc for _, auc in peers)
    target = Target.faster(ours.seconds, theirs.seconds, 2)
    yield Line(
        f"{name}, `joint`",
        f"{ours}, AUC {auc:.4f}",
        f"LibAUC: {theirs}, AUC {their_auc:.4f}",
        target._replace(words=f"{target.words}, at no lower AUC"),
        max(run.fault for run in runs) or ("lower AUC" if auc < their_auc else ""),
    )


def traffic(bench: Bench) -> Iterator[Line]:
    runs = {name: Split(bench, name).simulate() for name in ("flu", "stroke", "eq5d", "heart")}
    for work, field, shown, words, sense, bound in (
        ("Rounds in a `joint` study", "rounds", str, "20 or fewer", "at most", 20),
        ("Most that a site sends", "bytes", size, "under 20 MB", "under", 20e6),
    ):
        figures = {name: run.summary[field] for name, run in runs.items()}
        yield Line(
            work,
            ", ".join(f"{name} {shown(figure)}" for name, figure in figures.items()),
            target=Target(words, max(figures.values()), sense, bound),
            fault=max(run.fault for run in runs.values()),
        )


def _flare(split: Split) -> tuple[Cost, np.ndarray]:
    """FLamby's 13 columns, standardised over all sites. Preparing and predicting are not timed."""
    python, folder = split.bench.peer_python(), split.bench.new_path()
    features = split.study["features"]
    categories = [name for name in features if features[name]["type"] == "category"]
    columns = pd.get_dummies(split.table[list(features)], columns=categories, drop_first=True)
    x = np.c_[np.ones(len(columns)), columns.to_numpy(float)]
    known = x[~split.test, 1:]
    x[:, 1:] = (x[:, 1:] - known.mean(axis=0)) / known.std(axis=0)
    folder.mkdir()
    for site in np.unique(split.site):
        train = (split.site == site) & ~split.test
        np.savez(folder / site, x=x[train], y=split.tasks[0].truth[train])
    cost = measure(*ON_LOOPBACK_ONLY, python, DRIVERS / "flare_job.py", folder)
    return cost, 1 / (1 + np.exp(-x @ np.load(folder / "weights.npy")))


def _libauc(python: Path, split: Split) -> tuple[Cost, float]:
    """It fits only the tasks that are scored, where fedgrove fits them all."""
    firsts = (task.columns[0] for task in split.tasks)
    binary = split.study["outcomes"]
    tasks = [f"{name}:1" if name in binary else ":".join(name.rsplit("_", 1)) for name in firsts]
    inputs = split.bench.real("score.py"), split.study_file, split.table_file
    out = split.bench.new_path(".csv")
    cost = measure(python, DRIVERS / "libauc_grid.py", *inputs, out, *tasks)
    return cost, split.auc(pd.read_csv(out)[tasks].to_numpy())
