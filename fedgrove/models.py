"""A fitted model in Python: a site's own, or the one that all sites share."""

import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

import numpy as np
import pandas as pd

from fedgrove.arguments import FilePath, Table, as_mapping, as_path, as_source
from fedgrove.frames import Displayed
from fedgrove_client.explain.tables import tasks_of
from fedgrove_client.model.files import load_either_model
from fedgrove_client.model.site_model import SiteModel
from fedgrove_client.report.adaptation import node_of
from fedgrove_client.tables.mapping import SiteMapping
from fedgrove_client.tables.parallel import in_order
from fedgrove_client.tables.reader import read_patients
from fedgrove_client.tables.rows import Rows
from fedgrove_client.tables.spill import batches
from fedgrove_shared.amounts import amount
from fedgrove_shared.arrays import Floats
from fedgrove_shared.errors import UserError
from fedgrove_shared.files import storage
from fedgrove_shared.reporting.cells import listed
from fedgrove_shared.reporting.titles import title_of
from fedgrove_shared.stages.deliver.messages import MODEL_FILE, CoordinatorModel
from fedgrove_shared.study.definition import Study
from fedgrove_shared.variables import Date, Declared, Number

if TYPE_CHECKING:
    import shap

    from fedgrove.estimators import Classifier, CountRegressor, Frozen, Regressor, SurvivalEstimator

E = TypeVar("E", bound="Frozen")


class Model(Displayed):
    """One site's fitted model. A table needs only the study's features, in any order."""

    def __init__(self, fitted: SiteModel, mapping: SiteMapping | None = None) -> None:
        self._fitted = fitted
        self._mapping = mapping

    @property
    def site(self) -> str:
        """The site's name."""
        return self._fitted.site

    @property
    def study(self) -> Study:
        """The study for which it was fitted."""
        return self._fitted.study

    @property
    def inputs(self) -> pd.DataFrame:
        """The columns that a table needs, each with its label and what it may hold."""
        study = self.study
        lines = [
            (name, title_of(study, name), _allowed(study.variables[name]))
            for name in study.feature_sources
        ]
        return pd.DataFrame(lines, columns=["column", "label", "values"])

    def predict(self, table: Table) -> pd.DataFrame:
        """The predictions of `predictions.csv`, under a DataFrame's own index.

        It warns if any row has a level too rare to have been measured, or no value at all.
        """
        values, index = self._indexed(table)
        self._warn(values, index)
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
        self._warn(values, index)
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
        with storage.new_folder(as_path(folder, "A folder")) as draft:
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

    def _warn(self, values: Floats, index: pd.Index) -> None:
        for reason, holds in self._fitted.doubts(values).items():
            if holds.any():
                first = index[holds][0]
                rows = f"That holds for {holds.sum():,} of these rows, the first being {first}."
                warnings.warn(f"{reason} {rows}", stacklevel=3)

    def _parts(self) -> Iterator[str | pd.DataFrame]:
        study = self.study
        yield f"{self._whose} of {study.name}, by the method {study.model.method}"
        for name, outcome in study.outcomes.items():
            columns = listed(outcome.prediction_columns(name))
            yield f"It predicts {title_of(study, name)}, in {columns}."
        yield from self._fitted.advice
        yield "It reads these columns:"
        yield self.inputs

    @property
    def _whose(self) -> str:
        return f"{self.site}'s own model"

    def _indexed(self, table: Table) -> tuple[Floats, pd.Index]:
        source = as_source(table)
        rows = self._rows(source)
        if isinstance(source, pd.DataFrame) and len(source) == len(rows):
            return rows.values, source.index
        return rows.values, pd.Index(rows.ids, name="id")

    def _rows(self, source: pd.DataFrame | Path) -> Rows:
        return read_patients(source, self.study, self._mapping, self._fitted.mapping)


class SharedModel(Model):
    """The coordinator's model, which is fitted to no one site, and whose `site` is blank.

    It predicts as any `Model` does. To explain a prediction, `adapt` it to a site's table first.
    """

    def __init__(
        self,
        stored: CoordinatorModel,
        environment: str | None = None,
        mapping: SiteMapping | None = None,
    ) -> None:
        super().__init__(SiteModel.public(stored, node_of(stored, environment)), mapping)
        self.stored = stored
        self.environment = environment

    def in_environment(self, name: str) -> "SharedModel":
        """The same model for a site of one of the study's environments, and not an average site."""
        return SharedModel(self.stored, name, self._mapping)

    def explain(self, table: Table, outcome: str | None = None) -> "shap.Explanation":
        """It refuses, since SHAP values compare a patient with a site's own."""
        raise UserError(
            "The shared model has no patients to compare a patient with. Explain a site's model, "
            "or the one that `fedgrove.adapt(model, table)` returns."
        )

    def save(self, folder: FilePath) -> None:
        """Write the model, with all its environments, into a new folder."""
        with storage.new_folder(as_path(folder, "A folder")) as draft:
            storage.save(draft / MODEL_FILE, self.stored)

    @property
    def _whose(self) -> str:
        where = f", for the environment {self.environment}," if self.environment else ""
        return f"The shared model{where}"


def load_model(path: FilePath, *, mapping: FilePath | None = None) -> Model:
    """A `Model` from a site's folder, or a `SharedModel` from a run's or a coordinator's.

    `mapping` replaces the one that it remembers.
    """
    stored = load_either_model(as_path(path, "A model"))
    if isinstance(stored, CoordinatorModel):
        return SharedModel(stored, mapping=as_mapping(mapping))
    return Model(stored, as_mapping(mapping))


def _allowed(variable: Declared | Date) -> str:
    if isinstance(variable, Date):
        return "a date"
    if isinstance(variable, Number):
        low, high = variable.range
        return f"{amount(low, None)} to {amount(high, variable.unit)}"
    return ", ".join(variable.levels_with_words)
