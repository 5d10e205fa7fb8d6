"""One outcome of a fitted model, as scikit-learn expects an estimator to be."""

import math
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
from fedgrove_shared.estimation.life_table import COMPETING, EVENT
from fedgrove_shared.estimation.spells import Spells
from fedgrove_shared.estimation.tally import Scored
from fedgrove_shared.metrics.discrimination import harrells_c
from fedgrove_shared.metrics.follow_up import FollowUp
from fedgrove_shared.metrics.linearised import People
from fedgrove_shared.metrics.measures.survival import spell_fields
from fedgrove_shared.outcomes.survival import SurvivalOutcome
from fedgrove_shared.study.definition import Study
from fedgrove_shared.variables import Ordinal


class Predictor(Protocol):
    """`fedgrove.Model` provides these."""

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
        self.model = model
        self.outcome = outcome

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


class CountRegressor(RegressorMixin, Frozen):  # type: ignore[misc]
    """A count outcome, from `Model.regressor`. Like `y`, its predictions are counts."""

    outcome_types = ("count",)

    def predict(self, table: pd.DataFrame) -> Floats:
        """The expected count: each row's rate times its exposure, whose column `table` needs."""
        return self.predict_rate(table) * self._exposures(table)

    def predict_rate(self, table: pd.DataFrame) -> Floats:
        """The rate for one unit of exposure."""
        return self._columns(table)[:, 0]

    def score(self, table: pd.DataFrame, y: ArrayLike, sample_weight: Any = None) -> float:
        """The Poisson deviance explained, beside one rate for everyone. `y` holds the counts."""
        counts = _finite(y, "Every y must be a count.")
        if (counts < 0).any() or (counts % 1).any():
            raise UserError("Every y must be a count, and not a rate.")
        weights = (
            np.ones(len(counts)) if sample_weight is None else np.asarray(sample_weight, float)
        )
        values = np.column_stack([counts, self._exposures(table)])
        rows = Scored(values, np.log(self.predict_rate(table))[:, None], weights)
        (measure,) = self.model.study.outcomes[self.outcome].measures(self.outcome)
        explained = measure.score.definition(
            measure.from_rows(measure.predicted(rows, np.zeros(0)))
        )
        return explained.value if explained else math.nan

    def _exposures(self, table: pd.DataFrame) -> Floats:
        _, *exposure = self.model.study.outcomes[self.outcome].columns(self.outcome)
        return _numbers(exposure[0], table, "table") if exposure else np.ones(len(table))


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
        """Harrell's C up to the last horizon, as in `validate`. `y` has the study's time and event
        columns, or is a structured array of event and then time, as in scikit-survival. With
        delayed entry it needs the entry column too, or a third field. Someone with a competing
        event never has the event (Wolbers's rule), so `y` or `table` must have that column."""
        outcome = self.model.study.outcomes[self.outcome]
        assert isinstance(outcome, SurvivalOutcome)
        if fields := getattr(getattr(y, "dtype", None), "names", None):
            by_place = (outcome.event, outcome.time, outcome.entry)
            y = {name: y[name] for name in fields} | {
                column: y[name] for column, name in zip(by_place, fields, strict=False)
            }
        times = _numbers(outcome.time, y, "y")
        status = _positions(outcome.event, _column(outcome.event, y, "y"), ("no", "yes"))
        if outcome.competing:
            cells = _column(outcome.competing, y if outcome.competing in y else table, "y or table")
            is_competing = _positions(outcome.competing, cells, ("no", "yes"), blank=0) == 1
            status = np.where(is_competing & (status != EVENT), COMPETING, status)
        entries = _numbers(outcome.entry, y, "y") if outcome.entry else np.full(len(times), -np.inf)
        if not (entries < times).all():
            raise UserError(f"Every y's {outcome.entry} must be less than its {outcome.time}.")
        risks = self._columns(table)
        sample = FollowUp(
            design=People(np.ones(len(times)), np.arange(len(times))),
            scores=np.fmax.reduce(risks, axis=1),  # the last that is not blank
            **spell_fields(Spells(entries, times, status), outcome.horizons[-1]),
        )
        return harrells_c(sample).value


def _column(name: str, source: Any, whose: str) -> ArrayLike:
    try:
        cells: ArrayLike = source[name]
    except (LookupError, TypeError, ValueError):
        raise UserError(f"{whose} needs the column {name!r}.") from None
    return cells


def _numbers(name: str, source: Any, whose: str) -> Floats:
    return _finite(
        _column(name, source, whose), f"Every row of {whose} needs a number in {name!r}."
    )


def _finite(cells: ArrayLike, complaint: str) -> Floats:
    try:
        numbers = np.ravel(np.asarray(cells, float))
    except (TypeError, ValueError):
        raise UserError(complaint) from None
    if not np.isfinite(numbers).all():
        raise UserError(complaint)
    return numbers


def _positions(name: str, y: ArrayLike, levels: tuple[str, ...], blank: int | None = None) -> Ints:
    """Return each cell's place among the levels. A blank is refused, unless `blank` gives its."""
    objects = np.ravel(np.asarray(y, object))
    positions = parse_levels(name, from_objects(objects.tolist()), levels, (), None, {}).values
    if blank is not None:
        positions = np.where(pd.isna(objects) | (objects == ""), blank, positions)
    if np.isnan(positions).any():
        raise UserError(f"Every y must be one of the levels {', '.join(levels)}.")
    return positions.astype(np.int64)
