"""The Python calls that train a model, and that validate, adapt or export one.

They read a DataFrame by the same rules as a table in a file.
"""

import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from fedgrove.arguments import FilePath, Table, as_mapping, as_path, as_source, as_study, run_folder
from fedgrove.models import Model, SharedModel
from fedgrove.runs import Run, Validation, load_run
from fedgrove_client.export.files import Export, write_export
from fedgrove_client.model.files import load_coordinator_model, load_either_model
from fedgrove_client.model.site_model import SiteModel, fit_site
from fedgrove_client.report.adaptation import newcomer
from fedgrove_client.tables.reader import read_rows, read_sites
from fedgrove_shared.errors import UserError
from fedgrove_shared.extras import require_extra
from fedgrove_shared.stages.deliver.messages import CoordinatorModel
from fedgrove_shared.study.definition import Study


def simulate(
    study: Study | FilePath,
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

    study = as_study(study)
    study = study.with_method(method) if method else study
    require_extra(study.model.method)
    sites = read_sites(as_source(table), study)
    with run_folder(out) as folder:
        simulation.simulate(study, sites, folder, seed=seed)
        run = load_run(folder)
    _warn_of_unfitted(run.coordinator_model.stored)
    if not run.summary.converged:
        warnings.warn(f"{study.name} did not converge. Do not rely on it.", stacklevel=2)
    return run


def validate(
    model: Model | Run | FilePath,
    table: Table,
    out: FilePath | None = None,
    *,
    against: str | None = None,
    study: Study | FilePath | None = None,
    seed: int = 0,
) -> Validation:
    """The `Validation` of a frozen model on new patients.

    A site's model takes that site's table. A run's shared one takes a table with a site column.
    """
    from fedgrove_simulation import validation

    if isinstance(model, SharedModel) and model.environment:
        raise UserError(
            "`validate` takes each site's environment from the study. Give it the shared model "
            "without `in_environment`."
        )
    fitted = _fitted(model)
    with run_folder(out) as folder:
        summary = validation.validate(
            load_either_model(fitted) if isinstance(fitted, Path) else fitted,
            as_source(table),
            folder,
            study=None if study is None else as_study(study),
            against=against,
            mapping=model._mapping if isinstance(model, Model) else None,
            seed=seed,
        )
    return Validation(**dict(summary))


def adapt(
    model: SharedModel | Run | FilePath,
    table: Table,
    *,
    name: str = "new site",
    environment: str | None = None,
    mapping: FilePath | None = None,
) -> Model:
    """Fit a shared model, or a run's, to a site with few outcomes or none."""
    if isinstance(model, SharedModel):
        environment = environment or model.environment
    fitted = _fitted(model)
    if isinstance(fitted, SiteModel):
        raise UserError("That is one site's own model. Give the run, or its `coordinator_model`.")
    shared = load_coordinator_model(fitted) if isinstance(fitted, Path) else fitted
    _warn_of_unfitted(shared)
    rows = read_rows(as_source(table), shared.study, as_mapping(mapping), outcomes="optional")
    data = newcomer(shared, rows, name, environment)
    site_fit = fit_site(shared, data, took_part=False)
    return Model(SiteModel.of(name, shared, site_fit, data, rows.mapping))


def export(
    model: Model | Run | FilePath,
    out: FilePath,
    *,
    format: Literal["html", "sql", "pmml"],
    environment: str | None = None,
    keep: Sequence[str] = (),
    overwrite: bool = False,
) -> Export:
    """Write a site's model, or a run's shared one, with made-up patients to test it on.

    A site's model comes from its rows, and is not covered by the privacy guarantee.
    """
    if isinstance(model, SharedModel):
        environment = environment or model.environment
    fitted = _fitted(model)
    columns = [keep] if isinstance(keep, str) else keep
    return write_export(
        fitted,
        as_path(out, "`out`"),
        format,
        environment=environment,
        keep=columns,
        overwrite=overwrite,
    )


def _fitted(model: Model | Run | FilePath) -> SiteModel | CoordinatorModel | Path:
    if isinstance(model, Run):
        model = model.coordinator_model
    if isinstance(model, Model):
        return model.stored if isinstance(model, SharedModel) else model._fitted
    return as_path(model, "A model", "a Model, a Run")


def _warn_of_unfitted(shared: CoordinatorModel) -> None:
    if unfitted := ", ".join(shared.description.unfitted(shared.study)):
        message = f"Too few records to fit {unfitted}. Those predictions are rough at best."
        warnings.warn(message, stacklevel=3)
