"""What protects a site's patients over all its runs: its budget, its log and its peers' keys."""

from fedgrove.console.forms import Form, without_folder
from fedgrove.console.jobs import Done
from fedgrove.console.pages import Page, Routes
from fedgrove.console.site.console import SiteConsole
from fedgrove_client.guard.ledger import cohort_name
from fedgrove_client.guard.sent_account import account_sections
from fedgrove_client.guard.sent_log import SENT_FILE, read_sent
from fedgrove_client.service.budget_text import entry_text
from fedgrove_client.service.standing_text import standing_lines
from fedgrove_client.state.budget import set_cap
from fedgrove_client.state.peers import KeyStanding, confirm_keys, key_standings
from fedgrove_client.state.standing import standing_approvals
from fedgrove_shared.protocol.enrolment import SiteKeys

routes = Routes()


@routes.page("/budget")
def budget(site: SiteConsole) -> Page:
    standing = []
    for granted in reversed(standing_approvals(site.shown)):
        folder = granted.basis.table.parent
        lines = standing_lines(site.shown, granted)
        standing.append((granted, [(depth, without_folder(text, folder)) for depth, text in lines]))
    ledger = site.shown.ledger()
    return Page("site/budget.html", ledger=ledger, entry_text=entry_text, standing=standing)


@routes.action("/budget", "Setting the cap")
def change_cap(site: SiteConsole, form: Form) -> Done:
    cap = form.number("cap", "The cap")
    set_cap(site.directory, cohort_name(form.text("cohort")), cap)
    return Done("/budget", f"The cap is now ε = {cap:g}.")


@routes.page("/sent")
def sent(site: SiteConsole) -> Page:
    logs = {run: site.shown.sent_in(run) for run in site.plans()}
    stray_file = site.folder / SENT_FILE
    stray = read_sent(stray_file) if stray_file.exists() else []
    return Page(
        "site/sent.html",
        logs={run: lines for run, lines in logs.items() if lines},
        stray=account_sections("Requests that belonged to no approved run", stray) if stray else [],
    )


@routes.page("/runs/{run}/sent")
def sent_in_run(site: SiteConsole, run: str) -> Page:
    lines = site.shown.sent_in(site.plan(run).proposal.run)
    return Page("site/sent_in_run.html", run=run, account=account_sections("In all", lines))


@routes.page("/peers")
def peers(site: SiteConsole) -> Page:
    keys = _latest_keys(site)
    return Page("site/peers.html", standings=key_standings(site.shown, keys.values()))


@routes.action("/peers", "Recording the fingerprint")
def confirm(site: SiteConsole, form: Form) -> Done:
    name = form.exact("site")
    confirm_keys(site.directory, {name: form.text("fingerprint")})
    if key_standings(site.shown, _latest_keys(site).values()).get(name) is KeyStanding.CONFIRMED:
        return Done("/peers", f"That matches the plan, so the key of {name} is confirmed.")
    return Done(
        "/peers",
        f"That is not the key which the plan gives {name}. Check what you typed. If it is right, "
        "do not take part: tell that site and the coordinator. Until the two agree, no plan with "
        "that site can be approved.",
        is_failure=True,
    )


def _latest_keys(site: SiteConsole) -> dict[str, SiteKeys]:
    oldest_first = reversed(site.plans().values())
    return {keys.name: keys for status in oldest_first for keys in status.proposal.sites}
