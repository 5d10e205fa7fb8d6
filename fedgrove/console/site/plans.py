"""The plans: their terms, declining and withdrawing, and following a run to its results."""

from contextlib import suppress
from typing import Any

from starlette.responses import Response

from fedgrove.console.downloads import file_under, files_under
from fedgrove.console.forms import Form, scratch_in
from fedgrove.console.jobs import Done, begin_step
from fedgrove.console.pages import Page, Routes
from fedgrove.console.site.console import SiteConsole
from fedgrove_client.service import enrolment, predicting
from fedgrove_client.service.approving import takes_part
from fedgrove_client.service.changes import change_lines
from fedgrove_client.service.key_facts import key_facts
from fedgrove_client.service.plans import receive_plan
from fedgrove_client.service.terms import term_sections
from fedgrove_client.state import approvals, decisions, delivery
from fedgrove_client.state.drafts import require_table
from fedgrove_client.state.peers import standings
from fedgrove_shared.errors import UserError
from fedgrove_shared.proposals import require_deployable
from fedgrove_shared.protocol.enrolment import Proposal

routes = Routes()


@routes.page("/")
def plans(site: SiteConsole) -> Page:
    return Page("site/plans.html", plans=site.plans(), contact=site.contact())


@routes.action("/look", "Looking for plans", back="/")
def look(site: SiteConsole, form: Form) -> Done:
    enrolment.catch_up(site.directory)
    return Done("/", "The list is up to date.")


@routes.action("/plan-file", "Reading the plan", back="/")
def open_plan_file(site: SiteConsole, form: Form) -> Done:
    upload = form.required_uploads("plan", "the plan's file")[0]
    with scratch_in(site.folder) as folder:
        proposal = receive_plan(site.directory, upload.save_in(folder))
    return Done(f"/runs/{proposal.run}")


@routes.page("/runs/{run}")
def plan(site: SiteConsole, run: str) -> Page:
    status = site.plan(run)
    if status.approval is None:
        return terms(site, run)
    results = [*files_under(site.shown.results(run))]
    predicted = [name for name in results if name.startswith(f"{predicting.PREDICTED_FOLDER}/")]
    return Page("site/run.html", status=status, run=run, results=results, predicted=predicted)


@routes.page("/runs/{run}/terms")
def terms(site: SiteConsole, run: str) -> Page:
    status = site.plan(run)
    try:
        require_deployable(status.proposal)
    except UserError as error:
        return Page("site/unusable.html", status=status, run=run, problem=str(error))
    has_draft = site.drafts.find(status.proposal) is not None
    agreement = agreement_of(site, status.proposal)
    return Page("site/terms.html", status=status, run=run, has_draft=has_draft, **agreement)


@routes.page("/runs/{run}/print")
def printed(site: SiteConsole, run: str) -> Page:
    status = site.plan(run)
    require_deployable(status.proposal)
    return Page("site/print.html", status=status, run=run, **agreement_of(site, status.proposal))


def agreement_of(
    site: SiteConsole, proposal: Proposal, cohort: str | None = None
) -> dict[str, Any]:
    """Give what each page shows of a plan's terms."""
    peers = standings(site.shown, proposal)
    other_runs = site.shown.ledger().without(proposal.run)
    cohort = approvals.cohort_for(site.shown, proposal.run, cohort)
    return {
        "facts": key_facts(proposal.plan, peers, other_runs, cohort),
        "terms": term_sections(proposal, site.name, peers),
        "takes_part": takes_part(site.shown, proposal),
        "changes": change_lines(site.shown, proposal),
    }


@routes.action("/runs/{run}/decline", "Declining", back="/runs/{run}")
def decline(site: SiteConsole, form: Form, run: str) -> Done:
    decisions.decline(site.directory, site.proposal(run).run)
    site.checks.pop(run, None)
    site.drafts.close(run)
    tell_the_coordinator(site)
    return Done("/", f"You have declined {run}. You can still open it, and approve it after all.")


@routes.action("/runs/{run}/withdraw", "Withdrawing", back="/runs/{run}")
def withdraw(site: SiteConsole, form: Form, run: str) -> Done:
    approvals.withdraw(site.directory, site.proposal(run).run)
    tell_the_coordinator(site)
    return Done(f"/runs/{run}", f"You have withdrawn from {run}.")


def tell_the_coordinator(site: SiteConsole) -> None:
    if not site.settings.by_files:
        begin_step("Telling the coordinator")
        with suppress(UserError, OSError):  # serving tells it once it can be reached
            enrolment.catch_up(site.directory)


@routes.action("/runs/{run}/refit", "Writing the results", back="/runs/{run}")
def refit(site: SiteConsole, form: Form, run: str) -> Done:
    directory = site.directory
    delivery.refit(directory, directory.approval(site.proposal(run).run))
    return Done(f"/runs/{run}", "The results are written.")


@routes.action("/runs/{run}/predict", "Predicting", back="/runs/{run}")
def predict(site: SiteConsole, form: Form, run: str) -> Done:
    upload = form.required_uploads("patients", "a table of patients")[0]
    with scratch_in(site.folder) as folder:
        table = upload.save_in(folder)
        require_table(table)
        out, notes = predicting.predict(site.directory, site.proposal(run).run, table)
    file = f"/runs/{run}/results/{predicting.PREDICTED_FOLDER}/{out.name}"
    return Done(f"/runs/{run}", "\n".join(notes), file=file)


@routes.page("/runs/{run}/results/{name:path}")
def result(site: SiteConsole, run: str, name: str) -> Response:
    return file_under(site.shown.results(site.plan(run).proposal.run), name)
