"""What noise will cost a planned run, found by rehearsing it on people drawn from a synopsis."""

import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fedgrove_client.tables.rows import Rows
from fedgrove_shared.arrays import Floats
from fedgrove_shared.errors import UserError
from fedgrove_shared.extras import require_extra
from fedgrove_shared.methods import settings_of
from fedgrove_shared.methods.regression.settings import CommonSettings
from fedgrove_shared.study.definition import Study
from fedgrove_shared.synopsis.stored import Synopsis
from fedgrove_shared.variables import Category
from fedgrove_shared.workflows import WORKFLOWS, workflow_of
from fedgrove_shared.workflows.train import FIT
from fedgrove_simulation.comparison import metrics, text
from fedgrove_simulation.comparison.compare import LABELS
from fedgrove_simulation.comparison.models import task_means
from fedgrove_simulation.comparison.splits import TrainTestSplit, split_at
from fedgrove_simulation.made_up import made_up_sites
from fedgrove_simulation.simulate import assembled
from fedgrove_simulation.sites import simulated_plan, without_refits

TEST_PEOPLE = 20_000
"""Each rehearsal's models are scored on so many further made-up people."""
MAX_REHEARSALS = 100
SCORES = ("c", "auc", "r2", "deviance_explained")
"""An outcome is judged by the first of these that it has."""
ERROR = "standard error"
FIGURE = ["outcome", "term", "figure"]


class Figure(NamedTuple):
    """This is an outcome's score, or the standard error of one of its terms."""

    outcome: str
    term: str
    figure: str


@dataclass(frozen=True)
class Forecast:
    study: Study
    people: int
    rehearsals: pd.DataFrame
    """This has a row for each figure in each rehearsal, `exact` and `with_noise`. A figure that
    a run could not give is NaN."""

    @property
    def table(self) -> pd.DataFrame:
        """Return each figure's median over the rehearsals, and what the noise cost it.

        The cost is exact − noisy for a score, and noisy ÷ exact for a standard error. `lost`
        counts the rehearsals in which only exact sums gave the figure.
        """
        exact, noisy = self.rehearsals.exact, self.rehearsals.with_noise
        is_error = self.rehearsals.figure == ERROR
        each = self.rehearsals.assign(
            cost=(noisy / exact).where(is_error, exact - noisy),
            lost=exact.notna() & noisy.isna(),
        )
        summary = each.groupby(FIGURE, sort=False).agg(
            exact=("exact", "median"),
            with_noise=("with_noise", "median"),
            cost=("cost", "median"),
            worst_cost=("cost", "max"),
            lost=("lost", "sum"),
        )
        return summary.reset_index()

    def summary(self) -> str:
        return "\n\n".join(self._paragraphs())

    def _paragraphs(self) -> Iterator[str]:
        count = self.rehearsals.rehearsal.nunique()
        times = "once" if count == 1 else f"{count} times"
        yield (
            f"{self.study.name}: {self.study.model.method} at ε = {self.study.privacy.epsilon:g} "
            f"was rehearsed {times}, on about {self.people:,} made-up people."
        )
        table = self.table
        scores = [
            [
                text.as_text(row["outcome"]),
                row["figure"],
                *(text.figure(row[key]) for key in ("exact", "with_noise", "cost", "worst_cost")),
            ]
            for row in table[table.figure != ERROR].to_dict("records")
        ]
        heading = ["Outcome", "Score", "Exact sums", "With noise", "Usual loss", "Worst loss"]
        yield text.text_table(heading, scores, labels=2)
        terms = [
            [
                *(text.as_text(row[key]) for key in ("outcome", "term")),
                *(text.figure(row[key], 2) for key in ("cost", "worst_cost")),
                f"{row['lost']} of {count}",
            ]
            for row in table[table.figure == ERROR].to_dict("records")
        ]
        if terms:
            yield "With noise, intervals were so many times as wide as with exact sums:"
            heading = ["Outcome", "Term", "Usual", "Worst", "Lost its estimate"]
            yield text.text_table(heading, terms, labels=2)
        yield (
            "Read the losses, and not the scores, as the forecast. Made-up people have only the "
            "patterns that the synopsis measured, and one row each."
        )


def forecast(
    synopsis: Synopsis, planned: Study | None = None, rehearsals: int = 5, seed: int = 0
) -> Forecast:
    """Run the study on made-up people with noise and without, and do so several times.

    Each rehearsal draws its own people and its own noise. The study is the synopsis's own, unless
    another is `planned`.
    """
    study = planned or synopsis.study
    if not 1 <= rehearsals <= MAX_REHEARSALS:
        raise UserError(f"The number of rehearsals must be from 1 to {MAX_REHEARSALS}.")
    _require_rehearsable(synopsis, study)
    study = _with_references(synopsis, study)
    people = max(round(synopsis.people), 1)
    lines = []
    for rehearsal in range(rehearsals):
        its_seed = seed * MAX_REHEARSALS + rehearsal
        noisy, split = _made_up(synopsis, study, people, its_seed)
        privacy = noisy.privacy.model_copy(update={"noise": False})
        exact = _figures(noisy.model_copy(update={"privacy": privacy}), split, its_seed)
        with_noise = _figures(noisy, split, its_seed)
        for figure, value in exact.items():
            lines.append((rehearsal, *figure, value, with_noise.get(figure, np.nan)))
    columns = ["rehearsal", *FIGURE, "exact", "with_noise"]
    return Forecast(study, people, pd.DataFrame(lines, columns=columns))


def _require_rehearsable(synopsis: Synopsis, study: Study) -> None:
    if not study.privacy.noise:
        raise UserError("The study has `noise = false`, so there is no noise to forecast.")
    if WORKFLOWS["train"].needs_exact_sums(study):
        raise UserError(f"{study.model.method} runs only with exact sums, so it has no noise.")
    require_extra(study.model.method)
    measured = synopsis.study.features | synopsis.study.outcomes
    for name, variable in (study.features | study.outcomes).items():
        if measured.get(name) != variable or not synopsis.has(name):
            raise UserError(
                f"The synopsis did not measure {name} as this study declares it. Rehearse a study "
                "whose features and outcomes are all among the synopsis's, and declared alike."
            )
    if study.cohort != synopsis.study.cohort or study.columns.group != synopsis.study.columns.group:
        raise UserError(
            "This study's [cohort] or group is not the synopsis's, so its people would be others."
        )
    synopsis.population_with([*study.features, *study.outcomes])


def _with_references(synopsis: Synopsis, study: Study) -> Study:
    """Make each category's commonest level its reference, so that all runs name terms alike."""
    settings = settings_of(study)
    if not isinstance(settings, CommonSettings):
        return study
    commonest = {}
    for name, feature in study.features.items():
        if isinstance(feature, Category):
            population = synopsis.population_with([name])
            people = np.bincount(population.cells_of(name), population.weights)
            commonest[name] = feature.levels[people[: len(feature.levels)].argmax()]
    return study.with_method(study.model.method, reference=commonest | settings.reference)


def _made_up(
    synopsis: Synopsis, study: Study, people: int, seed: int
) -> tuple[Study, TrainTestSplit]:
    """Return the study at made-up sites, with about so many people to train on and more to test."""
    rehearsed, sites = made_up_sites(synopsis, study, people + TEST_PEOPLE, seed)
    random = np.random.default_rng(seed)
    places = {
        site: random.uniform(0, people + TEST_PEOPLE, len(rows)) for site, rows in sites.items()
    }
    return rehearsed, split_at(sites, places, train=people, validation=0)


def _figures(study: Study, split: TrainTestSplit, seed: int) -> dict[Figure, float]:
    """Train on the split's training rows. Return the scores, and any terms' standard errors."""
    training = {site: rows.take(split.train[site]) for site, rows in split.sites.items()}
    plan = simulated_plan(without_refits(study), training, seed)
    predict = partial(_predictions, split.sites)
    with (
        tempfile.TemporaryDirectory() as scratch,
        assembled(plan, training, Path(scratch), seed, predict) as (federation, finish),
    ):
        fit = federation.conduct(workflow_of(plan))[FIT]
        predictions = finish()
    figures = {}
    for outcome in study.outcomes:
        scores = metrics.score(study, split, predictions, only=[outcome])
        defined = (key for key in SCORES if key in scores and not np.isnan(scores[key][0]))
        key = next(defined, "auc")
        figures[Figure(outcome, "", LABELS[key])] = float(scores[key][0])
    if tabulate := getattr(fit.parameters, "coefficient_table", None):
        for row in tabulate(study):
            if row["term"] != "(intercept)":
                figures[Figure(row["task"], row["term"], ERROR)] = row["standard_error"] or np.nan
    return figures


def _predictions(everyone: Mapping[str, Rows], site: str, *delivery: Any) -> Floats:
    shared, _, data, took_part = delivery
    return task_means(site, shared, everyone[site], data, took_part)
