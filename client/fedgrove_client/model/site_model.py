"""A site's own fitted model: its scorer, leaf included, and its calibration."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
from pydantic import Field

from fedgrove_client.model.cautions import Caution, rare_levels, study_cautions
from fedgrove_client.tables import spill
from fedgrove_client.tables.mapping import SiteMapping
from fedgrove_client.tables.parallel import in_order
from fedgrove_client.tables.rows import Rows
from fedgrove_shared.arrays import Flags, Floats, Ints
from fedgrove_shared.errors import UserError
from fedgrove_shared.estimation.life_table import named
from fedgrove_shared.files import storage
from fedgrove_shared.files.spreadsheet import Columns, csv_bytes
from fedgrove_shared.methods import method_named
from fedgrove_shared.model.scorer import Attribution, Scorer
from fedgrove_shared.reporting.titles import title_of, value_words
from fedgrove_shared.schema import Array, Packed, Schema, added_key
from fedgrove_shared.stages.calibrate.site import personalise
from fedgrove_shared.stages.deliver.messages import MODEL_FILE, CoordinatorModel
from fedgrove_shared.stages.method import SiteFit
from fedgrove_shared.stages.site_data import SiteData
from fedgrove_shared.study.definition import Study

LEVELS_NAMED = 8
ALL_BLANK = "A prediction for a row with no value at all says nothing about that patient."


class Explained(NamedTuple):
    """These are SHAP values in each `Task.unit`, against all the rows of the site's own table."""

    values: Floats
    """This is rows × variables × tasks."""
    base: Floats
    """This is E[f], for each task."""
    linear: Floats
    """This is f(x), the linear predictor, as rows × tasks."""

    @property
    def error(self) -> Floats:
        """Return f(x) − E[f] − Σφ, as rows × tasks."""
        error: Floats = self.linear - self.base - self.values.sum(axis=1)
        return error

    def take(self, rows: Ints) -> "Explained":
        return Explained(self.values[rows], self.base, self.linear[rows])


class SiteModel(Schema):
    site: str
    study: Study
    packed_scorer: Packed
    line: Array
    """This is tasks × 2, and the linear predictor is `line[0] + line[1]·score`."""

    nuisance: dict[str, Array] = Field(default_factory=dict)
    """This holds what each outcome's `Family` needs besides the linear predictor. Format 1 has
    none."""
    mapping: SiteMapping | None = None
    """The site's table was read by this mapping. Format 1 has none."""
    cautions: tuple[Caution, ...] = added_key(())
    """These say where it is not to be relied on. Formats 1 and 2 have none."""
    rare_levels: dict[str, tuple[int, ...]] = added_key({})
    """By feature, these are the positions of the levels that too few people in the study had."""

    @classmethod
    def of(
        cls,
        site: str,
        shared: CoordinatorModel,
        fitted: SiteFit,
        data: SiteData,
        mapping: SiteMapping | None = None,
    ) -> Self:
        study = data.study
        rows = data.labelled
        scored = {name: rows.scored(study, name, fitted.held_out) for name in study.outcomes}
        return cls(
            site=site,
            study=study,
            packed_scorer=fitted.scorer.with_background(data.everyone.values).pack(),
            line=fitted.line,
            nuisance=shared.nuisance(scored),
            mapping=mapping,
            cautions=tuple(study_cautions(shared)),
            rare_levels=rare_levels(shared),
        )

    @classmethod
    def public(cls, shared: CoordinatorModel, environment: int | None = None) -> Self:
        """Return the coordinator's model, with no leaf. It has no rows to explain against."""
        method = method_named(shared.study.model.method).site
        scorer = method.public(shared.parameters.unpack(method.parameters), environment)
        return cls(
            site="",
            study=shared.study,
            packed_scorer=scorer.pack(),
            line=shared.calibration.public_line(environment),
            nuisance=shared.nuisance(),
            cautions=tuple(study_cautions(shared)),
            rare_levels=rare_levels(shared),
        )

    @classmethod
    def load(cls, folder: Path) -> Self:
        return storage.load(folder / MODEL_FILE, cls)

    def save(self, folder: Path) -> None:
        storage.save(folder / MODEL_FILE, self)

    @cached_property
    def scorer(self) -> Scorer:
        return self.packed_scorer.unpack(method_named(self.study.model.method).site.scorer_type)

    @property
    def notes(self) -> list[str]:
        """Return why any prediction column is blank, and whose predictions are unsure."""
        reasons = [
            outcome.why_blank(self.nuisance.get(name, np.zeros(0)))
            for name, outcome in self.study.outcomes.items()
        ]
        return [note for note in (*reasons, self.why_unsure) if note]

    @property
    def advice(self) -> list[str]:
        """Return the `cautions` and then the `notes`, for a reader who has no report."""
        return [*(caution.text for caution in self.cautions), *self.notes]

    @cached_property
    def unsure_values(self) -> dict[str, list[float]]:
        """Return, by feature, the `rare_levels` and those that the scorer is unsure of.

        A level is its position, and NaN is a blank.
        """
        study = self.study
        values = {name: list[float](levels) for name, levels in self.rare_levels.items()}
        if self.scorer.unsure_terms:
            for column in self.scorer.structure().encoder.columns:
                if column.name in self.scorer.unsure_terms:
                    of_feature = values.setdefault(study.feature_names[column.variable], [])
                    if column.highest_at not in of_feature:
                        of_feature.append(column.highest_at)
        return values

    def unsure(self, values: Floats) -> Flags:
        """Return whether each row has any of the `unsure_values`."""
        flags = np.zeros(len(values), bool)
        for name, unsure in self.unsure_values.items():
            column = values[:, self.study.feature_names.index(name)]
            for value in unsure:
                flags |= np.isnan(column) if np.isnan(value) else column == value
        return flags

    @property
    def why_unsure(self) -> str:
        """Return a sentence that names the `unsure_values`, if there are any."""
        study = self.study
        terms = [
            f"“{title_of(study, name)}: {value_words(study.features[name], value)}”"
            for name, values in self.unsure_values.items()
            for value in values
        ]
        if not terms:
            return ""
        named = " or ".join(terms[:LEVELS_NAMED])
        others = ", or another rare level" if terms[LEVELS_NAMED:] else ""
        return (
            f"Predictions are unsure for anyone with {named}{others}, "
            "since the study had too few such people to measure the effect."
        )

    def doubts(self, values: Floats) -> dict[str, Flags]:
        """Return each reason to doubt a prediction, with the rows for which it holds."""
        is_blank = np.asarray(np.isnan(values).all(axis=1))
        return {self.why_unsure: self.unsure(values), ALL_BLANK: is_blank}

    def linear(self, values: Floats) -> Floats:
        """Return the calibrated linear predictor, as rows × tasks."""
        linear: Floats = self.line[:, 0] + self.line[:, 1] * self.scorer.scores(values)
        return linear

    def task_means(self, values: Floats) -> Floats:
        """Return the mean of each task's label, as rows × tasks. For a yes or no it is the risk."""
        return self.study.likelihood.mean(self.linear(values))

    def probabilities(self, values: Floats) -> Floats:
        """Return rows × `Study.prediction_columns`."""
        return self.study.predictions(self.linear(values), self.nuisance)

    def curve(self, values: Floats, outcome: str, times: Sequence[float]) -> dict[float, Floats]:
        """Return each row's risk by each of `times`, as `Family.curve` does."""
        linear = self.linear(values)[:, self.study.task_positions(outcome)]
        return self.study.outcomes[outcome].curve(
            linear, self.nuisance.get(outcome, np.zeros(0)), times
        )

    def predictions(self, rows: Rows, times: Sequence[float] | None = None) -> Iterator[bytes]:
        """Yield a predictions file in pieces. With `times`, it ends with each outcome's `curve`."""

        def lines(batch: slice) -> bytes:
            return csv_bytes(self._columns(rows.take(batch), times), header=not batch.start)

        return in_order(lines, spill.batches(len(rows)))

    def _columns(self, rows: Rows, times: Sequence[float] | None) -> Columns:
        names = self.study.prediction_columns
        columns = dict(zip(names, self.probabilities(rows.values).T, strict=True))
        if times is not None:
            curves = {name: self.curve(rows.values, name, times) for name in self.study.outcomes}
            if not any(curves.values()):
                raise UserError(f"{self.study.name} has no survival outcome, so it has no curve.")
            for name, curve in curves.items():
                by_time = {named(name, time): risks for time, risks in curve.items()}
                for column in self.study.outcomes[name].prediction_columns(name):
                    if column in by_time:
                        del columns[column]
                if taken := by_time.keys() & columns.keys():
                    raise UserError(f"The curve's column {min(taken)!r} is another outcome's.")
                columns |= by_time
        if self.scorer.unsure_terms:
            heading = "unsure"
            while heading in columns:  # An outcome may have that name.
                heading += "_"
            columns[heading] = self.unsure(rows.values).astype(np.int64)
        return {"id": rows.ids, **columns}

    def explain(self, values: Floats, tasks: list[int]) -> Explained:
        """Explain the tasks at these positions, which are then the last axis of each array."""
        origin, span = self._unit_lines(tasks)
        shap = self.shap_values(values, tasks)
        return Explained(shap.values, shap.base, origin + span * self.linear(values)[:, tasks])

    def shap_values(self, values: Floats, tasks: list[int]) -> Attribution:
        """Calibration is a straight line, so the score's SHAP values carry over exactly."""
        origin, span = self._unit_lines(tasks)
        intercept, slope = span * self.line[tasks].T
        raw = self.scorer.task_shap_values(values, tasks)
        return Attribution(slope * raw.values, origin + intercept + slope * raw.base)

    def _unit_lines(self, tasks: list[int]) -> Floats:
        """Return 2 × tasks: the line from each task's linear predictor to its `Task.unit`."""
        return np.array([self.study.tasks[task].line for task in tasks]).T


def fit_site(shared: CoordinatorModel, data: SiteData, *, took_part: bool) -> SiteFit:
    method = method_named(data.study.model.method).site
    parameters = shared.parameters.unpack(method.parameters)
    return personalise(
        method, parameters, shared.calibration, shared.description, data, took_part=took_part
    )


def even_sample(rows: int, most: int) -> Ints:
    return np.linspace(0, rows - 1, min(rows, most)).astype(np.int64)
