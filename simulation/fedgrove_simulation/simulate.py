"""A whole study on one machine, through the same gate and workflow as a deployment."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from threadpoolctl import threadpool_limits

from fedgrove_client.report.folder import write_results
from fedgrove_client.site_run import OnDelivery
from fedgrove_client.tables.rows import Rows
from fedgrove_server.aggregation.federation import OnRound, SecureFederation
from fedgrove_server.run_files import SUMMARY_FILE, DescriptionSummary, ProtocolSummary, RunSummary
from fedgrove_server.study_run import run_study
from fedgrove_shared.errors import UserError
from fedgrove_shared.files import storage
from fedgrove_shared.methods import method_named
from fedgrove_shared.protocol.plan import Plan, ValidationTarget, WorkflowName
from fedgrove_shared.protocol.transport import Answer
from fedgrove_shared.stages.describe.coordinator import NO_OUTCOMES
from fedgrove_shared.study.definition import Study
from fedgrove_shared.synopsis.stored import SYNOPSIS_FOLDER, Synopsis
from fedgrove_shared.workflows import workflow_of
from fedgrove_simulation.sites import RUN, LastStep, SimulatedSites, simulated_plan, site_folder
from fedgrove_simulation.transport import InProcessTransport, Workers, shares

T = TypeVar("T")


def simulate(
    study: Study,
    sites: Mapping[str, Rows],
    out: Path,
    *,
    seed: int = 0,
    on_round: OnRound | None = None,
) -> RunSummary:
    """Write the run folder `out`, whole or not at all."""
    if not any(rows.labelled for rows in sites.values()):
        raise UserError(NO_OUTCOMES)
    with storage.new_folder(out) as folder:
        run_plan(simulated_plan(study, sites, seed), sites, folder, seed, on_round)
    return storage.load(out / "coordinator" / SUMMARY_FILE, RunSummary)


def describe(
    study: Study, sites: Mapping[str, Rows], out: Path, *, seed: int = 0
) -> DescriptionSummary:
    """Write the folder `out` of a `describe` run, whole or not at all."""
    with storage.new_folder(out) as folder:
        run_plan(simulated_plan(study, sites, seed, "describe"), sites, folder, seed)
    return storage.load(out / "coordinator" / SUMMARY_FILE, DescriptionSummary)


def protocol_plan(
    study: Study, sites: Mapping[str, Rows], synopsis: Synopsis | None, seed: int
) -> Plan:
    """Return the plan of an `analyse` run, which starts from this synopsis if there is one."""
    if synopsis is None:
        return simulated_plan(study, sites, seed, "analyse")
    from fedgrove_shared.analysis.reuse import study_on

    plan = simulated_plan(study_on(synopsis, study, sites), sites, seed, "analyse")
    return plan.model_copy(update={"synopsis": synopsis.digest()})


def analyse(
    plan: Plan, sites: Mapping[str, Rows], out: Path, synopsis: Synopsis | None, seed: int
) -> ProtocolSummary:
    """Write the folder `out` of a `protocol_plan`, whole or not at all."""
    with storage.new_folder(out) as folder:
        if synopsis:
            synopsis.save(folder / SYNOPSIS_FOLDER)
        run_plan(plan, sites, folder, seed)
    return storage.load(out / "coordinator" / SUMMARY_FILE, ProtocolSummary)


def run_plan(
    plan: Plan, sites: Mapping[str, Rows], folder: Path, seed: int, on_round: OnRound | None = None
) -> None:
    """Fill an empty folder with the coordinator's results and every site's."""
    _make_folders(folder, sites)
    write = partial(_write_results, folder)
    with assembled(plan, sites, folder, seed, write, on_round) as (federation, finish):
        run_study(federation, folder / "coordinator", simulated=True)
        finish()


@contextmanager
def assembled(
    plan: Plan,
    sites: Mapping[str, Rows],
    folder: Path,
    seed: int,
    last_step: LastStep[T],
    on_round: OnRound | None = None,
) -> Iterator[tuple[SecureFederation, Callable[[], dict[str, T]]]]:
    """Yield the sites, on every usable core, and a call that waits for their last steps."""
    _ = workflow_of(plan).handlers  # to refuse a bad plan, and load its code, once for all workers
    groups = shares({site: len(rows) for site, rows in sites.items()})
    # The matrices are small, and threads that wait for each other cost more than they give.
    with threadpool_limits(1, user_api="blas"):
        if len(groups) > 1 and method_named(plan.study.model.method).survives_forking:
            shared_out = [
                SimulatedSites(plan, {site: sites[site] for site in group}, folder, seed)
                for group in groups
            ]
            with Workers(shared_out, last_step) as workers:
                yield (
                    SecureFederation(workers, plan, RUN, on_round, simulated=True),
                    workers.results,
                )
        else:
            here = SimulatedSites(plan, sites, folder, seed)
            federation = SecureFederation(
                InProcessTransport(here.respond), plan, RUN, on_round, simulated=True
            )
            yield federation, partial(here.finish, last_step)


def convene(
    study: Study,
    sites: Mapping[str, Rows],
    folder: Path,
    *,
    seed: int = 0,
    on_round: OnRound | None = None,
    on_delivery: Callable[[str], OnDelivery] = lambda site: lambda *results: None,
    masked: bool = False,
    workflow: WorkflowName = "train",
    frozen: ValidationTarget | None = None,
) -> SecureFederation:
    """Return the sites in this process, for a caller that asks or inspects the rounds itself."""
    plan = simulated_plan(study, sites, seed, workflow, frozen)
    here = SimulatedSites(plan, sites, folder, seed, masked)

    def respond(site: str, request: bytes) -> Answer:
        answer = here.respond(site, request)
        here.finish(lambda site, *delivery: on_delivery(site)(*delivery))
        return answer

    return SecureFederation(InProcessTransport(respond), plan, RUN, on_round, simulated=True)


def _write_results(run: Path, site: str, *delivery: Any) -> None:
    write_results(site_folder(run, site), site, *delivery)


def _make_folders(run: Path, sites: Iterable[str]) -> None:
    """Some disks ignore case, and there one site's results would overwrite another's."""
    for site in sites:
        try:
            site_folder(run, site).mkdir(parents=True)
        except FileExistsError:
            raise UserError(
                f"This disk cannot tell the site {site!r} from another whose name differs only in "
                "case. Spell them alike if they are one site, or else rename one."
            ) from None
