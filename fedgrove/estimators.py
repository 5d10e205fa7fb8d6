"""One outcome of a fitted model, as scikit-learn expects an estimator to be."""

from collections.abc import Sequence
from typing import Any, ClassVar, Protocol, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin

from fedgrove_client.tables.cells import from_objects
from fedgrove_client.tables.parsing.levels import parse_levels
from fedgrove_shared.arrays import Floats, Ints
from fedgrove_shared.errors import UserError
from fedgrove_shared.estimation.spells import Spells
from fedgrove_shared.metrics.discrimination import concordance
from fedgrove_shared.study.definition import Study
from fedgrove_shared.variables import Ordinal


class Predictor(Protocol):
    """What an estimator needs of `fedgrove.Model`."""

    @property
    def study(self) -> Study: ...

    def predict(self, table: pd.DataFrame) -> pd.DataFrame: ...

    def predict_curve(
        self, table: pd.DataFrame, outcome: str | None = None, times: Sequence[float] = ()
    ) -> pd.DataFrame: ...


class Frozen(BaseEstimator):  # type: ignore[misc]
    """Fitted already, like scikit-learn's `FrozenEstimator`: `fit` and cloning change nothing."""

    outcome_types: ClassVar[tuple[str, ...]]

    def __init__(self, model: Predictor, outcome: str) -> None:
        self.model, self.outcome = model, outcome

    @property
    def feature_names_in_(self) -> NDArray[Any]:
        """The columns that a table needs."""
        return np.array([*self.model.study.feature_sources], dtype=object)

    @property
    def n_features_in_(self) -> int:
        return len(self.feature_names_in_)

    def fit(self, table: pd.DataFrame, y: object = None) -> Self:
        return self

    def __sklearn_is_fitted__(self) -> bool:
        return True

    def __sklearn_clone__(self) -> Self:
        return self

    def _columns(self, table: pd.DataFrame) -> Floats:
        """The outcome's own, of `predictions.csv`."""
        names = self.model.study.outcomes[self.outcome].prediction_columns(self.outcome)
        columns: Floats = self.model.predict(table)[list(names)].to_numpy()
        return columns


class Classifier(ClassifierMixin, Frozen):  # type: ignore[misc]
    """A binary or ordinal outcome, from `Model.classifier`."""

    outcome_types = ("binary", "ordinal")

    @property
    def classes_(self) -> NDArray[Any]:
        """0 and 1, or an ordinal outcome's levels, sorted as scikit-learn requires."""
        return np.sort(self._levels())

    def predict_proba(self, table: pd.DataFrame) -> Floats:
        """Rows × `classes_`."""
        by_level = self._columns(table)
        if by_level.shape[1] == 1:
            return np.hstack([1 - by_level, by_level])
        return by_level[:, np.argsort(self._levels())]

    def predict(self, table: pd.DataFrame) -> NDArray[Any]:
        """The likeliest class."""
        likeliest: NDArray[Any] = self.classes_[self.predict_proba(table).argmax(axis=1)]
        return likeliest

    def score(self, table: pd.DataFrame, y: ArrayLike, sample_weight: Any = None) -> float:
        """Accuracy. `y` may spell a level in any way that a table may, such as yes for 1."""
        levels = self.model.study.outcome_columns[self.outcome].levels  # type: ignore[union-attr]
        hits = self.predict(table) == self._levels()[_positions(self.outcome, y, levels)]
        return float(np.average(hits, weights=sample_weight))

    def _levels(self) -> NDArray[Any]:
        """As numbers where all of them are, which is how pandas would read the column."""
        outcome = self.model.study.outcomes[self.outcome]
        if not isinstance(outcome, Ordinal):
            return np.array([0, 1])
        levels = np.array(outcome.levels, dtype=object)
        numbers = pd.to_numeric(levels, errors="coerce")
        return levels if pd.isna(numbers).any() else np.asarray(numbers)


class Regressor(RegressorMixin, Frozen):  # type: ignore[misc]
    """A number outcome, from `Model.regressor`."""

    outcome_types = ("number",)

    def predict(self, table: pd.DataFrame) -> Floats:
        """The predicted mean."""
        return self._columns(table)[:, 0]

    def predict_interval(self, table: pd.DataFrame) -> Floats:
        """Rows × 2: the ends of the 90% prediction interval."""
        return self._columns(table)[:, 1:]


class SurvivalEstimator(Frozen):
    """A survival outcome, from `Model.survival`."""

    outcome_types = ("survival",)

    def predict(self, table: pd.DataFrame) -> Floats:
        """The risk by the last horizon. As in scikit-survival, higher means sooner."""
        return self._columns(table)[:, -1]

    def predict_risk(self, table: pd.DataFrame, times: Sequence[float] = ()) -> pd.DataFrame:
        """Rows × times, or the whole curve: the chance of having had the event."""
        return self.model.predict_curve(table, self.outcome, times)

    def score(self, table: pd.DataFrame, y: Any) -> float:
        """Harrell's C. `y` has the study's time and event columns, or is a structured array of
        event and then time, as in scikit-survival. With delayed entry `y` needs the entry column
        too, or a third field, and each event is compared with the rows at risk at its time."""
        outcome = self.model.study.outcomes[self.outcome]
        time, event, *others = outcome.columns(self.outcome)
        if names := getattr(getattr(y, "dtype", None), "names", None):
            y = dict(zip((event, time, *others[-1:]), (y[name] for name in names), strict=False))
        try:
            times, flags = np.asarray(y[time], float), y[event]
        except (LookupError, TypeError, ValueError):
            raise UserError(f"y needs the columns {time!r}, in numbers, and {event!r}.") from None
        events = _positions(event, flags, ("no", "yes"))
        if np.isnan(times).any():
            raise UserError(f"Every y needs its {time}.")
        if not outcome.has_entry:
            return concordance(times, events == 1, self.predict(table))
        entry = others[-1]
        try:
            entries = np.asarray(y[entry], float)
        except (LookupError, TypeError, ValueError):
            raise UserError(f"y needs the column {entry!r}, in numbers.") from None
        if not (entries < times).all():
            raise UserError(f"Every y needs its {entry}, which must be less than its {time}.")
        return Spells(entries, times, events).concordance(self.predict(table))


def _positions(name: str, y: ArrayLike, levels: tuple[str, ...]) -> Ints:
    cells = from_objects(np.ravel(np.asarray(y, object)).tolist())
    found = parse_levels(name, cells, levels, (), None, {}).values
    if np.isnan(found).any():
        raise UserError(f"Every y must be one of the levels {', '.join(levels)}.")
    return found.astype(np.int64)
