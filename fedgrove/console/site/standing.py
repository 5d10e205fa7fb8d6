"""Granting and ending standing approvals."""

import secrets
from datetime import date

from fedgrove.console.forms import Form
from fedgrove.console.jobs import Done, begin_step
from fedgrove.console.pages import Elsewhere, Page, Routes
from fedgrove.console.site.console import SiteConsole
from fedgrove_client.service.standing_text import standing_terms
from fedgrove_client.service.table_text import repeats_lines
from fedgrove_client.state import standing
from fedgrove_shared.errors import UserError

routes = Routes()


@routes.action("/runs/{run}/standing", "Checking the table", back="/runs/{run}")
def draft(site: SiteConsole, form: Form, run: str) -> Done:
    epsilon = form.number("epsilon", "The ε")
    try:
        until = date.fromisoformat(form.text("until"))
    except ValueError:
        raise UserError("Give the last day as a date, such as 2030-12-31.") from None
    begin_step("Reading the table as it is now")
    drafted = standing.draft(site.directory, site.proposal(run).run, epsilon, until)
    site.standing_drafts[run] = secrets.token_hex(8), drafted
    return Done(f"/runs/{run}/standing")


@routes.page("/runs/{run}/standing")
def terms(site: SiteConsole, run: str) -> Page | Elsewhere:
    group = site.plan(run).proposal.study.columns.group
    if run not in site.standing_drafts:
        return Elsewhere(f"/runs/{run}")
    token, drafted = site.standing_drafts[run]
    return Page(
        "site/standing.html",
        run=run,
        token=token,
        drafted=drafted,
        copied=site.drafts.copied_at(drafted.standing.basis.table),
        terms=[*standing_terms(site.shown, drafted.standing)],
        repeats=repeats_lines(drafted.repeats, group),
    )


@routes.action("/runs/{run}/grant", "Granting the standing approval", back="/runs/{run}/standing")
def grant(site: SiteConsole, form: Form, run: str) -> Done:
    token, drafted = site.standing_drafts.get(run, ("", None))
    if drafted is None or token != form.text("token"):
        raise UserError("Nothing was granted, since that page showed earlier terms.")
    accepted = form.is_ticked("accept_repeats")
    granted = standing.grant(site.directory, drafted, accept_repeats=accepted)
    del site.standing_drafts[run]
    return Done("/budget", f"You have granted {granted.name}.")


@routes.action("/standing/end", "Ending the standing approval", back="/budget")
def end(site: SiteConsole, form: Form) -> Done:
    name = form.exact("standing")
    message = f"You have ended {name}."
    if still_open := standing.end(site.directory, name):
        message += f" These runs keep their approval until you withdraw: {', '.join(still_open)}."
    return Done("/budget", message)
