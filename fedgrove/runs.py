"""What a training run and a validation return to Python."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from fedgrove.arguments import FilePath, as_path
from fedgrove.frames import Displayed, estimate_columns, performance_frame, read_frame
from fedgrove.models import Model, SharedModel, load_model
from fedgrove_client.model.files import load_coordinator_model
from fedgrove_client.report.folder import SUMMARY_FILE as SITE_SUMMARY_FILE
from fedgrove_client.report.page import SiteSummary
from fedgrove_server.reporting.table1 import TABLE_FILE
from fedgrove_server.run_files import SUMMARY_FILE, RunSummary
from fedgrove_shared.errors import UserError
from fedgrove_shared.files import storage
from fedgrove_shared.reporting.cells import listed
from fedgrove_shared.validation_files import ValidationSummary

_SITE_COLUMNS = ["site", "rows", "labelled", "alone", "federated", "gain", "low", "high"]


@dataclass(frozen=True, repr=False)
class Run(Displayed):
    """What `simulate` and `load_run` return."""

    summary: RunSummary
    """The fields of `run.json`."""
    models: dict[str, Model]
    """Each site's `Model`, by name. A real coordinator has none."""
    coordinator_model: SharedModel
    """The `SharedModel`, which `adapt`, `validate` and `export` also take from a `Run`."""
    sites: pd.DataFrame
    """Each site's rows, its concordance `alone` and `federated`, and the `gain` with its ends."""
    table1: pd.DataFrame | None
    """The lines of `table1.csv`, or None for a run of an earlier release."""
    _coefficients: pd.DataFrame | None

    @property
    def performance(self) -> pd.DataFrame:
        """The shared model's `value`, `low` and `high` for each `task` and `figure`."""
        return performance_frame(
            {
                task: [(key, value) for key, value in figures if key in figures.model_fields_set]
                for task, figures in self.summary.performance.items()
            }
        )

    @property
    def coefficients(self) -> pd.DataFrame:
        """The lines of `coefficients.csv`, which only a regression method has."""
        if self._coefficients is None:
            raise UserError(
                f"A {self.summary.method} model has no one coefficient for a variable. Give "
                '`simulate` a regression, such as method="logistic", or call `analyse`.'
            )
        return self._coefficients

    def _parts(self) -> Iterator[str | pd.DataFrame]:
        summary = self.summary
        sums = f"at ε = {summary.privacy.epsilon:.3g}" if summary.privacy else "with exact sums"
        yield (
            f"{summary.study}: {summary.method} across {len(summary.sites)} sites, in "
            f"{summary.rounds} rounds, {sums}"
        )
        if not summary.converged:
            yield "It did not converge. Do not rely on it."
        if summary.unfitted:
            yield f"There were too few records to fit {listed(summary.unfitted)}."
        yield "The shared model, with each person scored as if absent from training (95% interval):"
        scores = [
            {
                "outcome": measure.title,
                "figure": measure.score_name,
                **estimate_columns(getattr(summary.performance[measure.name], measure.score_key)),
            }
            for measure in self.coordinator_model.study.measures
        ]
        yield pd.DataFrame(scores)


class Validation(Displayed, ValidationSummary):
    """What `validate` returns: the fields of `validation.json`, and its figures as a DataFrame."""

    @property
    def figures(self) -> pd.DataFrame:
        """The `value`, `low` and `high` of each `task` and `figure` under `performance`."""
        return performance_frame({task: own.items() for task, own in self.performance.items()})

    def _parts(self) -> Iterator[str | pd.DataFrame]:
        yield f"Validation of {self.study}, with 95% intervals"
        yield self.figures


def load_run(path: FilePath) -> Run:
    """A `Run`, from the folder that `simulate` wrote, or from a real coordinator's of one run."""
    folder = as_path(path, "A run")
    shared = load_coordinator_model(folder)
    coordinator = folder if (folder / SUMMARY_FILE).is_file() else folder / "coordinator"
    summary = storage.load(coordinator / SUMMARY_FILE, RunSummary)
    places = {
        site: coordinator.parent / "sites" / storage.path_name(site) for site in summary.sites
    }
    places = {site: place for site, place in places.items() if place.is_dir()}
    return Run(
        summary=summary,
        models={site: load_model(place) for site, place in places.items()},
        coordinator_model=SharedModel(shared),
        sites=pd.DataFrame(map(_site_line, places.values()), columns=_SITE_COLUMNS),
        table1=read_frame(coordinator / TABLE_FILE),
        _coefficients=read_frame(coordinator / "coefficients.csv"),
    )


def _site_line(folder: Path) -> dict[str, object]:
    summary = storage.load(folder / SITE_SUMMARY_FILE, SiteSummary)
    line = summary.model_dump(include={"site", "rows", "labelled"})
    if overall := summary.benefit.overall:
        line |= {"alone": overall.alone, "federated": overall.federated}
        line |= {"gain": overall.gain.value, "low": overall.gain.low, "high": overall.gain.high}
    return line
