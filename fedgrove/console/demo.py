"""A coordinator and three sites on one computer, with synthetic patients and a plan waiting."""

import socket
from pathlib import Path

import pandas as pd

from fedgrove import proposing
from fedgrove.console.guard import LOOPBACK
from fedgrove_client.state.directory import SiteDirectory
from fedgrove_client.state.drafts import Drafts
from fedgrove_client.state.peers import confirm_keys
from fedgrove_client.tables.mapping import SiteMapping
from fedgrove_server.state import runs
from fedgrove_server.state.directory import CoordinatorDirectory
from fedgrove_server.state.study_draft import StudyDraft
from fedgrove_shared.files import storage
from fedgrove_shared.study.definition import ColumnRoles
from fedgrove_shared.study_file import study_text
from fedgrove_shared.transport.fleet import Offers
from fedgrove_simulation.synthetic import flu_cohort

_SITES = {"citizen-1": "east", "citizen-2": "north", "health-worker-2": "south"}
"""These are three of the synthetic study's sites, each with its name here."""
_IN_LOCAL_TERMS = "north"


def prepare(out: Path) -> tuple[Path, list[Path]]:
    """Make the new folder `out`, and return the coordinator's folder in it, and the sites'."""
    study, table = flu_cohort()
    study = study.model_copy(update={"columns": ColumnRoles(id="id"), "environments": {}})
    with storage.new_folder(out) as folder:
        hub = CoordinatorDirectory.create(folder / "coordinator", [LOOPBACK], _free_port())
        sites = [SiteDirectory.create(folder / name, name, hub.invite) for name in _SITES.values()]
        keys = [site.secrets.public for site in sites]
        hub.admit(keys)
        StudyDraft(hub).replace(study_text(study))
        proposal = runs.submit(hub, proposing.draft(hub, study, proposing.RunOptions())).proposal
        for site in sites:
            confirm_keys(site, {peer.name: peer.fingerprint for peer in keys})
            site.keep(Offers(plans=(proposal,)))
        for source, name in _SITES.items():
            rows = table[table["site"] == source].drop(columns="site")
            rows = _in_local_terms(rows) if name == _IN_LOCAL_TERMS else rows
            storage.write_atomically(folder / f"{name}.csv", rows.to_csv(index=False))
    # A draft holds its table's whole path, so it is made once the folder has its own name.
    for name in _SITES.values():
        Drafts(SiteDirectory(out / name)).begin(proposal, out / f"{name}.csv", SiteMapping())
    return out / "coordinator", [out / name for name in _SITES.values()]


def _in_local_terms(rows: pd.DataFrame) -> pd.DataFrame:
    """Give the rows with a site's own headings, codes and units, so that there is work to match."""
    local = rows.assign(
        age=rows["age"] * 12,
        sex=rows["sex"].map({"female": "F", "male": "M"}),
        flu=rows["flu"].map({0: "Negative", 1: "Positive"}),
    )
    headings = {"id": "Patient No", "age": "Age (months)", "sex": "Gender", "flu": "Flu swab"}
    return local.rename(columns=headings)


def _free_port() -> int:
    with socket.create_server((LOOPBACK, 0)) as probe:
        return int(probe.getsockname()[1])
