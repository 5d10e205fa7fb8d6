"""Proposing a run, for the command and the console alike.

It stands above the server's code, since a validation reads a model with the client's.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from fedgrove_server.state import runs
from fedgrove_server.state.directory import CoordinatorDirectory
from fedgrove_shared.protocol.enrolment import Proposal
from fedgrove_shared.protocol.plan import WorkflowName
from fedgrove_shared.study.definition import Study

if TYPE_CHECKING:
    from fedgrove_shared.synopsis.stored import Synopsis


@dataclass(frozen=True)
class RunOptions:
    workflow: WorkflowName = "train"
    sites: Sequence[str] = ()
    """With none, every admitted site takes part."""
    quorum: int | None = None
    deadline: float | None = None
    model: Path | None = None
    """A validation tests this model."""
    against: str | None = None
    synopsis: "Synopsis | None" = None
    """The analyses start from this. `runs.submit` must be given it too."""


def draft(directory: CoordinatorDirectory, study: Study, options: RunOptions) -> Proposal:
    """Return the plan, checked but not yet offered to any site. `runs.submit` offers it."""
    frozen = None
    if options.model:
        from fedgrove_client.model.files import load_coordinator_model
        from fedgrove_shared.stages.validate.frozen_model import freeze, study_for

        model = load_coordinator_model(options.model)
        study = study_for(model.study, study, options.against)
        frozen = freeze(model, options.against)
    return runs.draft(
        directory,
        study,
        options.sites,
        quorum=options.quorum,
        deadline=options.deadline,
        workflow=options.workflow,
        frozen=frozen,
        synopsis=options.synopsis,
    )


def remarks(proposal: Proposal) -> Iterator[str]:
    """Yield what is allowed in this plan, but is often a mistake."""
    named = {name for members in proposal.study.environments.values() for name in members}
    if absent := sorted(named - set(proposal.plan.sites)):
        yield f"Note: named in the study, and not in the plan: {', '.join(absent)}."
    if proposal.deadline and proposal.plan.min_members == len(proposal.sites):
        yield "Note: the quorum is all the sites, so the deadline drops no one."
