"""A deployed site's results. Whether they can be made depends on its rows, so the coordinator
is never told."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from fedgrove_client.guard.made_up import made_up_rows
from fedgrove_client.guard.pacing import Stopwatch, paced
from fedgrove_client.report.folder import write_results
from fedgrove_client.state.budget import sound_account
from fedgrove_client.state.directory import Approval, SiteDirectory
from fedgrove_client.tables import spill
from fedgrove_client.tables.blocks import Blocks
from fedgrove_client.tables.reader import read_rows
from fedgrove_client.tables.rows import Rows
from fedgrove_shared.errors import UserError
from fedgrove_shared.files import storage
from fedgrove_shared.migrations import migrated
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
    approval: Approval,
    model: CoordinatorModel,
    rows: Rows,
    data: SiteData,
    took_part: bool,
) -> None:
    """Store the model, and write the results in a time that the approval's row limit sets."""
    run = approval.proposal.run
    delivery = _Delivery(model=model, took_part=took_part)
    path = directory.delivery_file(run)
    content = delivery.to_bytes()
    # Work on another model was cut short, and a coordinator must not try one after another.
    retried = path.exists() and path.read_bytes() != content
    storage.write_atomically(path, content, durable=True)
    log.info("%s: writing the results to %s", run, directory.results(run))
    try:
        if approval.row_limit is None:
            _write(directory, run, delivery, rows, data)
        elif retried:
            log.warning("%s: %s", run, directory.unwritten(run))
        else:
            rehearsed = _rehearse(directory, delivery, approval.row_limit, data)
            with paced(rehearsed) as stopwatch, stopwatch.running():
                _write(directory, run, delivery, rows, data)
    except Exception:
        log.exception("%s: %s", run, directory.unwritten(run))


def _rehearse(
    directory: SiteDirectory, delivery: _Delivery, row_limit: int, real: SiteData
) -> float:
    """Give the seconds that the results take for so many made-up rows, and throw them away."""
    rows = made_up_rows(real.study, row_limit, np.random.default_rng())
    setting = real.study, real.environment, real.has_environments
    data = Blocks(rows, *setting, site=real.site, kept=dict(real.kept)).sample()
    stopwatch = Stopwatch()
    with TemporaryDirectory(dir=directory.folder) as folder, _unlogged(), stopwatch.running():
        write_results(
            Path(folder), real.site, delivery.model, rows, data, took_part=delivery.took_part
        )
        _flush(Path(folder))
    return stopwatch.seconds


@contextmanager
def _unlogged() -> Iterator[None]:
    """Remarks about made-up rows would read as if they were about the site's own."""
    earlier = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        yield
    finally:
        logging.disable(earlier)


def refit(directory: SiteDirectory, approval: Approval) -> None:
    """Write the results that failed on delivery, from the table as it is now."""
    run = approval.proposal.run
    plan = approval.proposal.plan
    name = directory.secrets.name
    if not (path := directory.delivery_file(run)).exists():
        raise UserError(f"No model of {run} waits to be fitted. See `fedgrove site status`.")
    stored = _Delivery.from_bytes(path.read_bytes())
    delivery = stored.model_copy(update={"model": migrated(stored.model, file_format=2)})
    # No sum is sent from these rows, so they need not pass the checks of an approval.
    with spill.inside(directory.folder):
        rows = read_rows(approval.table, plan.study, approval.mapping, one_site=True)
    rows = rows.each_alone(plan.study, name)
    kept = sound_account(directory, run).kept if delivery.took_part else None
    setting = plan.study, plan.environment_of(name), bool(plan.environments)
    with spill.inside(directory.folder):
        data = Blocks(rows, *setting, kept=kept).sample()
    _write(directory, run, delivery, rows, data)


def _write(
    directory: SiteDirectory, run: str, delivery: _Delivery, rows: Rows, data: SiteData
) -> None:
    folder = directory.results(run)
    name = directory.secrets.name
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
