"""One synthetic study from files to scores: each site alone, against the federated model."""

from collections.abc import Container
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from fedgrove_client.model.site_model import SiteModel
from fedgrove_client.tables.reader import read_sites
from fedgrove_server.aggregation.federation import OnRound
from fedgrove_server.run_files import RunSummary
from fedgrove_shared.files import storage
from fedgrove_shared.study.definition import Study
from fedgrove_shared.study_file import study_text
from fedgrove_simulation.comparison.metrics import score
from fedgrove_simulation.comparison.models import run_model
from fedgrove_simulation.comparison.splits import TrainTestSplit
from fedgrove_simulation.simulate import simulate
from fedgrove_simulation.synthetic import withhold_labels

LABELLED = 0.2
STUDY_FILE = "study.toml"
TABLE_FILE = "synthetic.csv"
RUN_FOLDER = "run"


class SiteResult(NamedTuple):
    site: str
    rows: int
    labelled: int
    alone: float
    federated: float
    """This is the AUC on the rows whose outcomes were withheld, averaged over tasks."""


class Demonstration(NamedTuple):
    summary: RunSummary
    sites: list[SiteResult]
    others: dict[str, tuple[float, float]]
    """Each outcome that has no AUC has its own score over all sites: alone, and federated."""


def demonstrate(
    study: Study, table: pd.DataFrame, folder: Path, on_round: OnRound | None = None
) -> Demonstration:
    """Write the study, its table with most outcomes withheld, and its run into `folder`."""
    withheld = withhold_labels(study, table, LABELLED)
    storage.write_atomically(folder / STUDY_FILE, study_text(study))
    storage.write_atomically(folder / TABLE_FILE, withheld.to_csv(index=False))
    sites = read_sites(folder / TABLE_FILE, study)
    truth = read_sites(table, study)
    summary = simulate(study, sites, folder / RUN_FOLDER, on_round=on_round)
    federated = {}
    tests = {}
    for site, rows in sites.items():
        model = SiteModel.load(folder / RUN_FOLDER / "sites" / storage.path_name(site) / "model")
        federated[site] = model.task_means(rows.values)
        tests[site] = np.asarray(np.isnan(rows.outcomes).all(axis=1))
    models = run_model("target-only", study, sites).probabilities, federated

    def both(outcomes: Container[str], key: str, *names: str) -> tuple[float, float]:
        """Return one score of the two models, for some of the outcomes at some of the sites."""
        train = {n: ~tests[n] for n in names}
        none = {n: np.zeros_like(tests[n]) for n in names}
        split = TrainTestSplit({name: truth[name] for name in names}, train, none, tests)
        first, second = (score(study, split, model, tuned=False, only=outcomes) for model in models)
        return float(first[key][0]), float(second[key][0])

    others = [measure for measure in study.measures if measure.score_key != "auc"]
    classes = study.outcomes.keys() - {measure.outcome for measure in others}
    return Demonstration(
        summary,
        [
            SiteResult(n, len(rows), rows.labelled, *both(classes, "auc", n))
            for n, rows in sites.items()
        ],
        {
            f"{outcome.score_name} of {outcome.title}": both(
                [outcome.outcome], outcome.score_key, *sites
            )
            for outcome in others
        },
    )
