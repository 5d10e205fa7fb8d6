"""A deployed site's results. Whether they can be made depends on its rows, so the coordinator
is never told."""

import logging
import os
from pathlib import Path

from fedgrove_client.results.folder import write_results
from fedgrove_client.state.budget import sound_account
from fedgrove_client.state.directory import Approval, SiteDirectory
from fedgrove_client.tables import spill
from fedgrove_client.tables.blocks import Blocks
from fedgrove_client.tables.rows import Rows
from fedgrove_shared.errors import UserError
from fedgrove_shared.files import storage
from fedgrove_shared.schema import Schema
from fedgrove_shared.stages.deliver.messages import CoordinatorModel
from fedgrove_shared.stages.site_data import SiteData

log = logging.getLogger("fedgrove.site")


class _Delivery(Schema):
    """It is kept until the results are on disk."""

    model: CoordinatorModel
    took_part: bool


def receive(
    directory: SiteDirectory,
    run: str,
    model: CoordinatorModel,
    rows: Rows,
    data: SiteData,
    took_part: bool,
) -> None:
    delivery = _Delivery(model=model, took_part=took_part)
    storage.write_atomically(directory.delivery_file(run), delivery.to_bytes(), durable=True)
    log.info("%s: writing the results to %s", run, directory.results(run))
    try:
        _write(directory, run, delivery, rows, data)
    except Exception:
        log.exception("%s: %s", run, directory.unwritten(run))


def refit(directory: SiteDirectory, approval: Approval) -> None:
    """Write the results that failed on delivery, from the table as it is now."""
    run, plan, name = approval.proposal.run, approval.proposal.plan, directory.secrets.name
    if not (path := directory.delivery_file(run)).exists():
        raise UserError(f"No model of {run} waits to be fitted. See `fedgrove site status`.")
    delivery = _Delivery.from_bytes(path.read_bytes())
    rows = directory.rows_for(approval).each_alone(plan.study, name)
    kept = sound_account(directory, run).kept if delivery.took_part else None
    setting = plan.study, plan.environment_of(name), bool(plan.environments)
    with spill.inside(directory.folder):
        data = Blocks(rows, *setting, kept=kept).sample()
    _write(directory, run, delivery, rows, data)


def _write(
    directory: SiteDirectory, run: str, delivery: _Delivery, rows: Rows, data: SiteData
) -> None:
    folder, name = directory.results(run), directory.secrets.name
    write_results(folder, name, delivery.model, rows, data, took_part=delivery.took_part)
    _flush(folder)
    storage.remove(directory.delivery_file(run))


def _flush(folder: Path) -> None:
    for path in folder.iterdir():
        if path.is_dir():
            _flush(path)
        else:
            with path.open("r+b") as file:
                os.fsync(file.fileno())
    storage.sync_folder(folder)
