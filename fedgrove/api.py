"""The Python API, on DataFrames. It reads a frame by the same rules as a table in a file."""

import tempfile
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Literal, TypeVar

import numpy as np
import pandas as pd

from fedgrove_client.explain.tables import tasks_of
from fedgrove_client.export.files import Export, write_export
from fedgrove_client.model.files import (
    load_coordinator_model,
    load_either_model,
    load_site_model,
)
from fedgrove_client.model.site_model import SiteModel, fit_site
from fedgrove_client.report.adaptation import newcomer
from fedgrove_client.tables.mapping import SiteMapping, load_mapping
from fedgrove_client.tables.parallel import in_order
from fedgrove_client.tables.reader import read_patients, read_rows, read_sites
from fedgrove_client.tables.rows import Rows
from fedgrove_client.tables.spill import batches
from fedgrove_shared import study_file
from fedgrove_shared.arrays import Floats
from fedgrove_shared.errors import UserError
from fedgrove_shared.extras import require_extra
from fedgrove_shared.files import storage
from fedgrove_shared.stages.deliver.messages import CoordinatorModel
from fedgrove_shared.study.definition import Study

if TYPE_CHECKING:
    import shap

    from fedgrove.estimators import Classifier, CountRegressor, Frozen, Regressor, SurvivalEstimator
    from fedgrove_server.run_files import RunSummary
    from fedgrove_shared.validation_files import ValidationSummary

FilePath = str | PathLike[str]
Table = pd.DataFrame | pd.Series | FilePath
"""A Series is one record."""

E = TypeVar("E", bound="Frozen")


class Model:
    """One site's fitted model. A table needs only the study's features, in any order."""

    def __init__(self, fitted: SiteModel, mapping: SiteMapping | None = None) -> None:
        self._fitted = fitted
        self._mapping = mapping

    def __repr__(self) -> str:
        return f"<fedgrove.Model of {self.study.name!r} at {self.site!r}>"

    @property
    def site(self) -> str:
        """The site's name."""
        return self._fitted.site

    @property
    def study(self) -> Study:
        """The study for which it was fitted."""
        return self._fitted.study

    def predict(self, table: Table) -> pd.DataFrame:
        """The predictions of `predictions.csv`, under a DataFrame's own index.

        It warns if any row is one that the file would mark as `unsure`.
        """
        values, index = self._indexed(table)
        self._warn_of_unsure(values, index)
        columns = list(self.study.prediction_columns)
        parts = in_order(
            self._fitted.probabilities, [values[rows] for rows in batches(len(values))]
        )
        return pd.DataFrame(np.concatenate([*parts]), index, columns)

    def predict_curve(
        self, table: Table, outcome: str | None = None, times: Sequence[float] = ()
    ) -> pd.DataFrame:
        """A survival outcome's risk by each of `times`, or its whole curve. Columns are times."""
        name = self._named(outcome, ("survival",))
        values, index = self._indexed(table)
        self._warn_of_unsure(values, index)
        return pd.DataFrame(self._fitted.curve(values, name, times), index)

    def explain(self, table: Table, outcome: str | None = None) -> "shap.Explanation":
        """A `shap.Explanation` of one task, in log-odds, a log rate or a number's own units.

        For an ordinal outcome name a level, as in `"grade>=2"`, and for survival an interval.
        `data` holds a level as its position in the study, and `display_data` in the study's words.
        """
        from fedgrove_client.explain.explanation import as_explanation

        tasks = tasks_of(self.study, outcome)
        if len(tasks) > 1:
            names = ", ".join(repr(self.study.tasks[task].name) for task in tasks)
            raise UserError(f"Say which to explain: {names}.")
        return as_explanation(self._fitted, self._rows(as_source(table)).values, tasks[0])

    def classifier(self, outcome: str | None = None) -> "Classifier":
        """A binary or ordinal outcome, for scikit-learn. A study's only one needs no name."""
        from fedgrove.estimators import Classifier

        return self._estimator(Classifier, outcome)

    def regressor(self, outcome: str | None = None) -> "Regressor | CountRegressor":
        """A number or a count, for scikit-learn. Its `score` is R², or the deviance explained."""
        from fedgrove.estimators import CountRegressor, Regressor

        name = self._named(outcome, ("number", "count"))
        kind = CountRegressor if self.study.outcomes[name].type == "count" else Regressor
        return kind(self, name)

    def survival(self, outcome: str | None = None) -> "SurvivalEstimator":
        """A survival outcome, in the manner of scikit-survival."""
        from fedgrove.estimators import SurvivalEstimator

        return self._estimator(SurvivalEstimator, outcome)

    def save(self, folder: FilePath) -> None:
        """Write the model into a new folder, for `load_model` and the command line."""
        with storage.new_folder(Path(folder)) as draft:
            mapping = self._mapping or self._fitted.mapping
            self._fitted.model_copy(update={"mapping": mapping}).save(draft)

    def _estimator(self, kind: type[E], outcome: str | None) -> E:
        return kind(self, self._named(outcome, kind.outcome_types))

    def _named(self, outcome: str | None, types: tuple[str, ...]) -> str:
        able = [name for name, family in self.study.outcomes.items() if family.type in types]
        if not able:
            raise UserError(f"The study has no outcome of type {' or '.join(types)}.")
        if outcome not in able and (outcome is not None or len(able) > 1):
            raise UserError(f"Name one outcome of type {' or '.join(types)}: {', '.join(able)}.")
        return outcome or able[0]

    def _warn_of_unsure(self, values: Floats, index: pd.Index) -> None:
        unsure = index[self._fitted.scorer.unsure(values)]
        if len(unsure):
            rows = f"That holds for {len(unsure):,} of these rows, the first being {unsure[0]}."
            warnings.warn(f"{self._fitted.why_unsure} {rows}", stacklevel=3)

    def _indexed(self, table: Table) -> tuple[Floats, pd.Index]:
        source = as_source(table)
        rows = self._rows(source)
        if isinstance(source, pd.DataFrame) and len(source) == len(rows):
            return rows.values, source.index
        return rows.values, pd.Index(rows.ids, name="id")

    def _rows(self, source: pd.DataFrame | Path) -> Rows:
        return read_patients(source, self.study, self._mapping, self._fitted.mapping)


@dataclass(frozen=True, repr=False)
class Run:
    """What `simulate` returns."""

    summary: "RunSummary"
    """The fields of `run.json`."""
    models: dict[str, Model]
    """Each site's `Model`, by name."""
    coordinator_model: CoordinatorModel
    """The shared model, which `adapt`, `validate` and `export` take from a `Run`."""

    def __repr__(self) -> str:
        return f"<fedgrove.Run of {self.summary.study!r} at {len(self.models)} sites>"


def load_study(path: FilePath) -> Study:
    """Read and check a study file, and return a `Study`."""
    return study_file.load_study(Path(path))


def load_model(path: FilePath, *, mapping: FilePath | None = None) -> Model:
    """A `Model`, from a site's folder or the model folder in it.

    `mapping` replaces the one that it remembers.
    """
    return Model(load_site_model(Path(path)), _mapping(mapping))


def simulate(
    study: Study,
    table: Table,
    out: FilePath | None = None,
    *,
    method: str | None = None,
    seed: int = 0,
) -> Run:
    """Run a study on a table with a site column, and return a `Run`.

    The run folder, with its reports, is kept only if `out` names it.
    """
    from fedgrove_simulation import simulate as simulation

    study = study.with_method(method) if method else study
    require_extra(study.model.method)
    sites = read_sites(as_source(table), study)
    with tempfile.TemporaryDirectory(prefix="fedgrove-") as scratch:
        folder = Path(scratch if out is None else out)
        summary = simulation.simulate(study, sites, folder, seed=seed)
        models = {s: load_model(folder / "sites" / storage.path_name(s)) for s in summary.sites}
        shared = load_coordinator_model(folder)
    _warn_of_unfitted(shared)
    if not summary.converged:
        warnings.warn(f"{study.name} did not converge. Do not rely on it.", stacklevel=2)
    return Run(summary, models, shared)


def describe(
    study: Study, table: Table, out: FilePath | None = None, *, seed: int = 0
) -> pd.DataFrame:
    """The lines of `table1.csv`, as a DataFrame whose `attrs` hold `sample_size` and `privacy`.

    The run folder is kept only if `out` names it. It holds the report, and the synopsis that
    `load_synopsis`, `explore` and `synthesise` read.
    """
    from fedgrove_server.reporting.table1 import TABLE_FILE
    from fedgrove_simulation import simulate as simulation

    with tempfile.TemporaryDirectory(prefix="fedgrove-") as scratch:
        folder = Path(scratch if out is None else out)
        summary = simulation.describe(study, read_sites(as_source(table), study), folder, seed=seed)
        text = dict.fromkeys(("variable", "level", "statistic"), str)
        file = folder / "coordinator" / TABLE_FILE
        lines = pd.read_csv(file, dtype=text, keep_default_na=False, na_values=[""])
    lines = lines.fillna({"level": ""})
    lines.attrs.update(summary.model_dump(include={"sample_size", "privacy"}).items())
    return lines


def validate(
    model: Model | Run | FilePath,
    table: Table,
    out: FilePath | None = None,
    *,
    against: str | None = None,
    study: Study | None = None,
    seed: int = 0,
) -> "ValidationSummary":
    """The fields of `validation.json`, for a frozen model on new patients.

    A site's model takes that site's table. A run's shared one takes a table with a site column.
    """
    from fedgrove_simulation import validation

    fitted = _fitted(model)
    with tempfile.TemporaryDirectory(prefix="fedgrove-") as scratch:
        return validation.validate(
            load_either_model(fitted) if isinstance(fitted, Path) else fitted,
            as_source(table),
            Path(scratch if out is None else out),
            study=study,
            against=against,
            mapping=model._mapping if isinstance(model, Model) else None,
            seed=seed,
        )


def adapt(
    model: Run | FilePath,
    table: Table,
    *,
    name: str = "new site",
    environment: str | None = None,
    mapping: FilePath | None = None,
) -> Model:
    """Fit a run's model, or a coordinator's saved one, to a site with few outcomes or none."""
    shared = (
        model.coordinator_model if isinstance(model, Run) else load_coordinator_model(Path(model))
    )
    _warn_of_unfitted(shared)
    rows = read_rows(as_source(table), shared.study, _mapping(mapping), outcomes="optional")
    data = newcomer(shared, rows, name, environment)
    fitted = fit_site(shared, data, took_part=False)
    return Model(SiteModel.of(name, shared, fitted, data, rows.mapping))


def export(
    model: Model | Run | FilePath,
    out: FilePath,
    *,
    format: Literal["sql", "pmml"],
    environment: str | None = None,
    keep: Sequence[str] = (),
    overwrite: bool = False,
) -> Export:
    """Write a site's model, or a run's shared one, with made-up patients to test it on.

    A site's model comes from its rows, and is not covered by the privacy guarantee.
    """
    fitted = _fitted(model)
    columns = [keep] if isinstance(keep, str) else keep
    return write_export(
        fitted, Path(out), format, environment=environment, keep=columns, overwrite=overwrite
    )


def _fitted(model: Model | Run | FilePath) -> SiteModel | CoordinatorModel | Path:
    if isinstance(model, Model | Run):
        return model._fitted if isinstance(model, Model) else model.coordinator_model
    return Path(model)


def as_source(table: object) -> pd.DataFrame | Path:
    if isinstance(table, str | PathLike):
        return Path(table)
    if isinstance(table, pd.Series):
        return table.to_frame().T
    if not isinstance(table, pd.DataFrame):
        raise UserError(
            f"A table must be a DataFrame or a path, not {type(table).__name__}, since columns go "
            "by name. For an array, give pd.DataFrame(array, columns=names)."
        )
    return table


def _warn_of_unfitted(shared: CoordinatorModel) -> None:
    if unfitted := ", ".join(shared.description.unfitted(shared.study)):
        message = f"Too few records to fit {unfitted}. Those predictions are rough at best."
        warnings.warn(message, stacklevel=3)


def _mapping(path: FilePath | None) -> SiteMapping | None:
    return None if path is None else load_mapping(Path(path))
