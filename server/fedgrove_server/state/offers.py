"""The open plans, as each site may fetch them, and what each site has decided on them."""

from contextlib import suppress

from fedgrove_server.state.directory import CoordinatorDirectory
from fedgrove_server.state.runs import StoredRun
from fedgrove_shared.errors import UserError
from fedgrove_shared.protocol.enrolment import VERSION, SiteKeys
from fedgrove_shared.transport.fleet import MAX_OFFERS, Decisions, Offers


class OfferBoard:
    """Every site asks every few seconds, so each plan file is read only once."""

    def __init__(self, directory: CoordinatorDirectory) -> None:
        self._directory = directory
        self._runs: dict[str, StoredRun] = {}

    def to(self, site: SiteKeys) -> Offers:
        plans = []
        for path in sorted(self._directory.folder.glob("runs/*/plan.json")):
            name = path.parent.name
            run = self._runs.setdefault(name, StoredRun(self._directory, name))
            with suppress(UserError):  # one damaged run must not hide the others
                is_open = run.state not in ("finished", "cancelled")
                wanted = site in run.proposal.sites if is_open else site.name in run.owed()
                if wanted and run.proposal.version == VERSION:
                    plans.append(run.proposal)
        return Offers(plans=tuple(sorted(plans, key=lambda plan: plan.proposed)[-MAX_OFFERS:]))

    def note(self, site: SiteKeys, decisions: Decisions) -> None:
        """Record a site's decisions, on those plans alone that are offered to it."""
        for proposal in self.to(site).plans:
            if decision := decisions.by_run.get(proposal.run):
                self._runs[proposal.run].note_decision(site.name, decision)
