"""A whole study, as the coordinator runs it."""

import pkgutil
from pathlib import Path

from fedgrove_server.aggregation.federation import SecureFederation
from fedgrove_server.run_files import SUMMARY_FILE, Guarantee, RunRecord
from fedgrove_shared.errors import UserError
from fedgrove_shared.files import storage
from fedgrove_shared.privacy.accountant import DELTA
from fedgrove_shared.synopsis.stored import SYNOPSIS_FOLDER, Synopsis, load_synopsis
from fedgrove_shared.workflows import workflow_of
from fedgrove_shared.workflows.analyse import Analyse


def run_study(federation: SecureFederation, folder: Path, *, simulated: bool = False) -> None:
    """Run the plan, and write the coordinator's part of the run folder. `run.json` comes last."""
    plan = federation.plan
    workflow = workflow_of(plan)
    if plan.synopsis:
        workflow = Analyse(plan, _earlier_synopsis(folder.parent, plan.synopsis))
    results = federation.conduct(workflow)
    record = RunRecord(
        study=plan.study.name,
        workflow=plan.workflow,
        plan=plan.id,
        sites=plan.sites,
        noise=plan.study.privacy.noise,
        privacy=Guarantee(epsilon=plan.epsilon, delta=DELTA) if plan.epsilon else None,
        dropped=federation.history[-1].absent,
        history=tuple(federation.history),
        rounds=len(federation.history),
        bytes=max(federation.bytes_sent.values()),
    )
    write = pkgutil.resolve_name(workflow.writer)
    summary = write(folder, plan, results, record, simulated)
    storage.save(folder / SUMMARY_FILE, summary, durable=True)


def _earlier_synopsis(run_folder: Path, digest: str) -> Synopsis:
    """Return the copy that was put in the run's folder when it was planned."""
    folder = run_folder / SYNOPSIS_FOLDER
    synopsis = load_synopsis(folder)
    if synopsis.digest() != digest:
        raise UserError(f"{folder} is not the synopsis that the run was planned with.")
    return synopsis
