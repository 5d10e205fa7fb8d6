"""The SHAP tables of `fedgrove explain`, written a block of rows at a time."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fedgrove_client.model.site_model import Explained, SiteModel
from fedgrove_client.tables.parallel import MAX_THREADS, in_order
from fedgrove_client.tables.rows import Rows
from fedgrove_shared.arrays import Floats, Ints
from fedgrove_shared.errors import UserError
from fedgrove_shared.files.spreadsheet import csv_bytes, write_csv
from fedgrove_shared.outcomes.family import LOG_ODDS
from fedgrove_shared.outcomes.number import NumberOutcome
from fedgrove_shared.reporting.titles import unit_of
from fedgrove_shared.study.definition import Study

VALUES_FILE = "shap.csv"
IMPORTANCE_FILE = "importance.csv"
NUMBERS_IN_BLOCK = 500_000
SAMPLED_ROWS_IN_BLOCK = 100


class ShapSummary(NamedTuple):
    """This is what remains of a table's SHAP values once they have been written.

    Its arrays have every task of the study, with NaN for those that were not explained.
    """

    rows: int
    importance: Floats
    """This is the mean absolute SHAP value over every row, as variables × tasks."""
    largest_error: float
    mean_error: float
    """These two summarise the size of the explanation error, f(x) − E[f] − Σφ."""
    kept: Explained
    """These are the rows that the caller asked to keep."""


def tasks_of(study: Study, name: str | None) -> list[int]:
    """Return the positions of an outcome's tasks, or of the task of that name, or else of all."""
    chosen = [
        position
        for position, task in enumerate(study.tasks)
        if name in (None, task.name, task.outcome)
    ]
    if not chosen:
        raise UserError(
            f"The study has no outcome {name!r}. Choose from: {', '.join(study.outcomes)}."
        )
    return chosen


def scale_of(study: Study, task: int) -> str:
    """Return what a task's SHAP values are in: a number's declared unit, or else `Task.unit`."""
    name = study.tasks[task].outcome
    is_number = isinstance(study.outcomes[name], NumberOutcome)
    return (unit_of(study, name) if is_number else "") or study.tasks[task].unit


def explain_task(model: SiteModel, values: Floats, task: int) -> tuple[Floats, float]:
    """Return rows × variables of one task's SHAP values, and its base value."""
    block, threads = _division(model, 1)

    def explained(start: int) -> tuple[Floats, float]:
        part = model.shap_values(values[start : start + block], [task])
        return part.values[:, :, 0], part.base[0]

    parts, bases = zip(*in_order(explained, range(0, len(values), block), threads), strict=True)
    return np.concatenate(parts), bases[0]


def _division(model: SiteModel, tasks: int) -> tuple[int, int]:
    """Return how many rows a block has, and the most threads that may work on blocks."""
    if not model.scorer.exact_shap:  # sampling draws on generators that all threads share
        return SAMPLED_ROWS_IN_BLOCK, 1
    numbers_in_row = len(model.study.features) * tasks
    return max(NUMBERS_IN_BLOCK // numbers_in_row, 1), MAX_THREADS


def write_shap_tables(
    folder: Path,
    model: SiteModel,
    rows: Rows,
    tasks: list[int],
    keep: Ints,
    advance: Callable[[int], None],
) -> ShapSummary:
    """Write every row's SHAP values, and each variable's importance.

    `keep` lists rows in rising order. `advance` is told how many more are done.
    """
    study = model.study
    variables = study.feature_names
    names = np.array([study.tasks[task].name for task in tasks], dtype=object)
    block, threads = _division(model, len(tasks))

    def explained(start: int) -> tuple[Explained, bytes]:
        part = model.explain(rows.values[start : start + block], tasks)
        ids = rows.ids[start : start + block]
        return part, csv_bytes(_columns(part, ids, tasks, study), header=start == 0)

    totals = np.zeros((len(variables), len(tasks)))
    errors = []
    kept = []
    with (folder / VALUES_FILE).open("wb") as file:
        starts = range(0, len(rows), block)
        for start, (part, lines) in zip(starts, in_order(explained, starts, threads), strict=True):
            file.write(lines)
            totals += np.abs(part.values).sum(axis=0)
            error = np.abs(part.error)
            errors.append((error.max(), error.mean(axis=1).sum()))
            kept.append(part.take(keep[(keep >= start) & (keep < start + block)] - start))
            advance(len(error))

    importance = totals / len(rows)
    order = np.argsort(-importance.T, axis=1, kind="stable")
    write_csv(
        folder / IMPORTANCE_FILE,
        {
            "outcome": names.repeat(len(variables)),
            "variable": np.array(variables, dtype=object)[order].ravel(),
            "mean_abs_shap": np.take_along_axis(importance.T, order, axis=1).ravel(),
        },
    )
    largest, sums = np.array(errors).T
    values, bases, linear = zip(*kept, strict=True)

    def among_all(of_tasks: Floats) -> Floats:
        widened = np.full((*of_tasks.shape[:-1], len(study.tasks)), np.nan)
        widened[..., tasks] = of_tasks
        return widened

    return ShapSummary(
        len(rows),
        among_all(importance),
        float(largest.max()),
        float(sums.sum() / len(rows)),
        Explained(*map(among_all, (np.concatenate(values), bases[0], np.concatenate(linear)))),
    )


def _columns(part: Explained, ids: Any, tasks: list[int], study: Study) -> dict[str, Any]:
    """Return the columns of the file of values, which has a line for each row and task."""
    variables = study.feature_names
    names = np.array([study.tasks[task].name for task in tasks], dtype=object)
    all_log_odds = all(study.tasks[task].unit == LOG_ODDS for task in tasks)
    leading = {
        "id": ids.repeat(len(tasks)),
        "outcome": np.tile(names, len(ids)),
        "log_odds" if all_log_odds else "linear_predictor": part.linear.ravel(),
        "base": np.tile(part.base, len(ids)),
        "error": part.error.ravel(),
    }
    columns = {}
    for name, column in leading.items():
        while name in variables:  # a study may well have a variable called `base`
            name += "_"
        columns[name] = column
    return columns | {name: part.values[:, i].ravel() for i, name in enumerate(variables)}
