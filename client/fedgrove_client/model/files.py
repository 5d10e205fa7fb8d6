"""Loading the model that a user points at, and saying so when it is of the other kind."""

from pathlib import Path

from fedgrove_client.model.site_model import SiteModel
from fedgrove_shared.errors import UserError
from fedgrove_shared.files import storage
from fedgrove_shared.migrations import migrated
from fedgrove_shared.stages.deliver.messages import MODEL_FILE, CoordinatorModel


def model_file(path: Path) -> Path:
    """Return the model's file, given that file, its folder, the folder above, or a run folder."""
    if not path.exists():
        raise UserError(f"{path} does not exist.")
    folders = (path, path / "model", path / "coordinator" / "model")
    for file in (path, *(folder / MODEL_FILE for folder in folders)):
        if file.is_file():
            return file
    raise UserError(
        f"{path} holds no model. In a run folder, a site's is in sites/<site>/model, "
        "and the coordinator's is in coordinator/model."
    )


def load_either_model(path: Path) -> SiteModel | CoordinatorModel:
    file = model_file(path)
    version, fields = storage.read_versioned(file)
    if "parameters" not in fields:
        return storage.parsed(file, fields, SiteModel)
    return migrated(storage.parsed(file, fields, CoordinatorModel), version)


def load_site_model(path: Path) -> SiteModel:
    if not isinstance(model := load_either_model(path), SiteModel):
        raise UserError(
            f"{model_file(path).parent} is the coordinator's model, which is not fitted to any "
            "site. Give a site's own model, sites/<site>/model in the run folder. For a site that "
            "took no part, make one first with: fedgrove adapt MODEL TABLE --out DIR"
        )
    return model


def load_coordinator_model(path: Path) -> CoordinatorModel:
    if isinstance(model := load_either_model(path), SiteModel):
        raise UserError(
            f"{model_file(path).parent} is one site's own model. Give the coordinator's, "
            "coordinator/model in the run folder."
        )
    return model
