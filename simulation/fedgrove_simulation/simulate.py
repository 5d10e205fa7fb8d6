"""A whole study on one machine, through the same ServerApp and ClientApp as a deployment."""

import json
import os
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey
from flwr.clientapp import ClientApp
from flwr.common.constant import SUPERLINK_NODE_ID
from flwr.serverapp import Grid
from threadpoolctl import threadpool_limits

from fedgrove_client.app import build_client_app
from fedgrove_client.ledger import Ledger
from fedgrove_client.rows import Rows
from fedgrove_client.site import Identity, SiteRun
from fedgrove_server.app import build_server_app
from fedgrove_server.federation import GridFederation, OnRound
from fedgrove_server.pipeline import SUMMARY_FILE, RunSummary
from fedgrove_shared import storage
from fedgrove_shared.errors import UserError
from fedgrove_shared.methods import method_named, settings_of
from fedgrove_shared.plan import MIN_SITES_IN_SUM, Member, Plan
from fedgrove_shared.secure_sum import derive_key, public_key_text
from fedgrove_shared.study import Study
from fedgrove_simulation.grid import InProcessGrid, context_of

RUN = "simulation"
ROWS_FOR_THREADS = 2000
MOST_THREADS = 4
"""Each holds one site's working arrays."""

MakeGrid = Callable[[ClientApp, list[int]], Grid]


def simulate(
    study: Study,
    sites: Mapping[str, Rows],
    out: Path,
    *,
    seed: int = 0,
    on_round: OnRound | None = None,
    make_grid: MakeGrid | None = None,
) -> RunSummary:
    """Write the run folder `out`, whole or not at all."""
    settings_of(study)
    # The matrices are small, and threads that wait for each other cost more than they give.
    with storage.new_folder(out) as folder, threadpool_limits(1, user_api="blas"):
        federation, grid = convene(
            study, sites, folder, seed=seed, on_round=on_round, make_grid=make_grid
        )
        server = build_server_app(lambda grid, context: (federation, folder / "coordinator"))
        server(grid, context_of(SUPERLINK_NODE_ID))
    return storage.load(out / "coordinator" / SUMMARY_FILE, RunSummary)


def convene(
    study: Study,
    sites: Mapping[str, Rows],
    folder: Path,
    *,
    seed: int = 0,
    on_round: OnRound | None = None,
    make_grid: MakeGrid | None = None,
) -> tuple[GridFederation, Grid]:
    """Simulated sites, ready for their first round, that keep their files under `folder`."""
    if len(sites) < MIN_SITES_IN_SUM:
        raise UserError(f"A study needs at least two sites, and the data hold {len(sites)}.")
    identities = [simulated_identity(name, seed) for name in sorted(sites)]
    roster = [Member(name=i.name, masking_key=public_key_text(i.masking_key)) for i in identities]
    plan = Plan(study=study, roster=tuple(roster))
    runs = {}
    for node, identity in enumerate(identities, start=SUPERLINK_NODE_ID + 1):
        name = storage.path_name(identity.name)
        ledger = Ledger(folder / "ledgers" / name, durable=False)
        rows = sites[identity.name]
        runs[node] = SiteRun(identity, plan, RUN, rows, folder / "sites" / name, ledger)
    make_grid = make_grid or partial(InProcessGrid, workers=_workers(study, sites))
    grid = make_grid(build_client_app(lambda context, _: runs[context.node_id]), list(runs))
    nodes = {node: run.name for node, run in runs.items()}
    return GridFederation(grid, plan, RUN, nodes, on_round), grid


def _workers(study: Study, sites: Mapping[str, Rows]) -> int:
    """Threads pay only where the time goes into large arrays, outside Python's lock."""
    rows = sum(map(len, sites.values())) / len(sites)
    if rows < ROWS_FOR_THREADS or not method_named(study.model.method).thread_safe:
        return 1
    return min(os.cpu_count() or 1, MOST_THREADS)


def simulated_identity(name: str, seed: int) -> Identity:
    secret = derive_key(json.dumps([seed, name]).encode(), b"simulated site")
    key = X25519PrivateKey.from_private_bytes(derive_key(secret, b"masking key"))
    return Identity(name, key, secret)
