"""`validate` on one machine: exact for one site's table, and a federated run for several."""

import shutil
from pathlib import Path

import pandas as pd

from fedgrove_client.model.site_model import SiteModel
from fedgrove_client.report.adaptation import newcomer
from fedgrove_client.report.validation import validate_here
from fedgrove_client.tables.mapping import SiteMapping, mapping_path
from fedgrove_client.tables.reader import read_rows, read_sites
from fedgrove_shared.errors import UserError
from fedgrove_shared.extras import require_extra
from fedgrove_shared.files import storage
from fedgrove_shared.reporting.exhibits import EXHIBITS_FOLDER
from fedgrove_shared.reporting.page import REPORT_FILE
from fedgrove_shared.stages.deliver.messages import CoordinatorModel
from fedgrove_shared.stages.validate.frozen_model import freeze, study_for
from fedgrove_shared.study.definition import Study
from fedgrove_shared.validation_files import VALIDATION_FILE, ValidationSummary
from fedgrove_simulation.simulate import run_plan
from fedgrove_simulation.sites import simulated_plan


def validate(
    model: SiteModel | CoordinatorModel,
    source: Path | pd.DataFrame,
    out: Path,
    *,
    study: Study | None = None,
    against: str | None = None,
    mapping: SiteMapping | None = None,
    seed: int = 0,
) -> ValidationSummary:
    """Write the folder `out`, whole or not at all. `study` stands in for the model's own."""
    require_extra(model.study.model.method)
    study = study_for(model.study, study, against)
    with storage.new_folder(out) as folder:
        if isinstance(model, SiteModel):
            if isinstance(source, Path) and source.is_dir():
                raise UserError(
                    f"A site's model takes that site's table, and {source} is a folder. For "
                    "several sites, give the coordinator's model."
                )
            beside = isinstance(source, Path) and mapping_path(source).exists()
            rows = read_rows(source, study, mapping or (None if beside else model.mapping))
            return validate_here(folder, model, study, rows, against)
        sites = read_sites(source, study, mapping)
        if len(sites) == 1:
            ((name, rows),) = sites.items()
            public = SiteModel.public(model, newcomer(model, rows, name, None).environment)
            return validate_here(folder, public, study, rows, against)
        run_plan(
            simulated_plan(study, sites, seed, "validate", freeze(model, against)),
            sites,
            folder,
            seed,
        )
        for name in (VALIDATION_FILE, REPORT_FILE):
            shutil.copyfile(folder / "coordinator" / name, folder / name)
        shutil.copytree(folder / "coordinator" / EXHIBITS_FOLDER, folder / EXHIBITS_FOLDER)
        return storage.load(folder / VALIDATION_FILE, ValidationSummary)
