"""Handing out the invitation, and admitting and revoking sites."""

from starlette.responses import Response

from fedgrove.console.coordinator.console import CoordinatorConsole
from fedgrove.console.downloads import download
from fedgrove.console.forms import Form, scratch_in
from fedgrove.console.jobs import Done
from fedgrove.console.pages import Page, Routes
from fedgrove_client.tables.findings import some
from fedgrove_server.state.directory import INVITE_FILE
from fedgrove_shared.errors import UserError
from fedgrove_shared.files import storage
from fedgrove_shared.protocol.enrolment import SiteKeys

routes = Routes()


@routes.page("/sites")
def sites(hub: CoordinatorConsole) -> Page:
    return Page(
        "coordinator/sites.html",
        invite=hub.shown.invite,
        applicants=hub.shown.applicants.waiting(),
        admissions=hub.shown.admissions(),
        presence=hub.presence(),
    )


@routes.page(f"/{INVITE_FILE}")
def invitation(hub: CoordinatorConsole) -> Response:
    return download(hub.folder / INVITE_FILE)


@routes.action("/sites/admit", "Admitting", back="/sites")
def admit(hub: CoordinatorConsole, form: Form) -> Done:
    directory = hub.directory
    applicants = _ticked(hub, form)
    directory.admit(applicants)
    return Done("/sites", f"You have admitted {some([site.name for site in applicants])}.")


@routes.action("/sites/dismiss", "Dismissing", back="/sites")
def dismiss(hub: CoordinatorConsole, form: Form) -> Done:
    for site in _ticked(hub, form):
        hub.directory.applicants.remove(site)
    return Done("/sites", "Dismissed. A site that is still dialling will ask again.")


def _ticked(hub: CoordinatorConsole, form: Form) -> list[SiteKeys]:
    """A form names a site by its fingerprint, since two keys may ask under one name."""
    waiting = {site.fingerprint: site for site in hub.directory.applicants.waiting()}
    ticked = [waiting[mark] for mark in form.all("fingerprint") if mark in waiting]
    if not ticked:
        raise UserError("No site that is asking was ticked, so nothing was changed.")
    return ticked


@routes.action("/sites/requests", "Reading the requests", back="/sites")
def take_requests(hub: CoordinatorConsole, form: Form) -> Done:
    uploads = form.required_uploads("requests", "a site's request")
    with scratch_in(hub.folder) as folder:
        applicants = [storage.load_received(file.save_in(folder), SiteKeys) for file in uploads]
    for site in applicants:
        hub.directory.applicants.add(site)
    return Done("/sites", "Now compare each fingerprint with its site, and admit it.")


@routes.action("/sites/revoke", "Revoking", back="/sites")
def revoke(hub: CoordinatorConsole, form: Form) -> Done:
    name = form.exact("site")
    hub.directory.revoke(name)
    return Done("/sites", f"You have revoked {name}. Its unfinished runs wait until you drop it.")
