"""Joining a coordinator, the line to it, and exchanging files where there is none."""

from starlette.responses import Response

from fedgrove.console.downloads import download, file_under, files_under
from fedgrove.console.forms import Form, scratch_in, without_folder
from fedgrove.console.jobs import Done, begin_step
from fedgrove.console.pages import SET_UP, Elsewhere, Page, Routes
from fedgrove.console.settings import Settings
from fedgrove.console.site.console import SiteConsole
from fedgrove_client.service import enrolment, exchange, preflight
from fedgrove_client.state.directory import REQUEST_FILE, SiteDirectory
from fedgrove_shared.errors import UserError
from fedgrove_shared.files import storage
from fedgrove_shared.protocol.enrolment import Invite
from fedgrove_shared.transport.signed_file import REPLY, REQUEST, files_in

REPLIES_FOLDER = "replies"

routes = Routes()


@routes.page(SET_UP)
def joining(site: SiteConsole) -> Page | Elsewhere:
    return Elsewhere("/") if site.is_set_up() else Page("site/join.html")


@routes.action(SET_UP, "Joining")
def join(site: SiteConsole, form: Form) -> Done:
    invite = _invitation(form)
    by_files = form.is_ticked("by_files")
    with site.serving.paused():
        directory = SiteDirectory.join(site.folder, form.text("name"), invite)
        Settings(by_files=by_files).save(site.folder)
    if by_files:
        return Done("/connection", "Your keys are made. Send the coordinator your request, below.")
    begin_step("Asking the coordinator to admit this site")
    return Done("/", enrolment.apply(directory))


def _invitation(form: Form) -> Invite:
    upload = form.required_uploads("invitation", "the invitation's file")[0]
    with scratch_in(None) as folder:  # an invitation holds no secret
        return storage.load_received(upload.save_in(folder), Invite)


@routes.page("/connection")
def connection(site: SiteConsole) -> Page:
    return Page("site/connection.html", contact=site.contact())


@routes.page("/request.json")
def request(site: SiteConsole) -> Response:
    return download(site.folder / REQUEST_FILE, f"{storage.path_name(site.name)}.json")


@routes.action("/connection/check", "Checking the connection", back="/connection")
def check(site: SiteConsole, form: Form) -> Done:
    return Done.checked("/connection", preflight.check(site.directory))


@routes.action("/connection/way", "Changing the connection", back="/connection")
def choose_way(site: SiteConsole, form: Form) -> Done:
    by_files = form.is_ticked("by_files")
    with site.serving.paused():
        Settings(by_files=by_files).save(site.folder)
    way = "exchanges files, and dials no one" if by_files else "dials the coordinator"
    return Done("/connection", f"This site now {way}.")


@routes.action("/connection/invitation", "Taking the new invitation", back="/connection")
def renew(site: SiteConsole, form: Form) -> Done:
    invite = _invitation(form)
    enrolment.renew(site.directory, invite, form.text("fingerprint"))
    return Done("/connection", f"This site's coordinator is now at {invite.address}.")


@routes.page("/exchange")
def exchanging(site: SiteConsole) -> Page:
    return Page("site/exchange.html", replies=[*files_under(site.folder / REPLIES_FOLDER)])


@routes.page("/exchange/replies/{name}")
def reply(site: SiteConsole, name: str) -> Response:
    return file_under(site.folder / REPLIES_FOLDER, name)


@routes.action("/exchange", "Answering the request")
def answer(site: SiteConsole, form: Form) -> Done:
    said: list[str] = []
    uploads = form.required_uploads("requests", "the coordinator's request")
    replies = site.folder / REPLIES_FOLDER
    with site.serving.paused(), scratch_in(site.folder) as box:
        for upload in uploads:
            if not upload.name.endswith(REPLY):  # the site writes its own
                upload.save_in(box)
        if not any(files_in(box, REQUEST)):
            raise UserError(f"None of those files is a request, whose name ends in {REQUEST}.")
        try:
            exchange.exchange(site.directory, box, said.append)
        finally:  # a refusal is a reply too
            exchange.keep_replies(box, replies)
        return Done("/exchange", without_folder("\n".join(said), box))
