"""Setting the coordinator up, and the address at which sites reach it."""

from fedgrove.console.coordinator.console import CoordinatorConsole
from fedgrove.console.forms import Form
from fedgrove.console.jobs import Done
from fedgrove.console.pages import SET_UP, Elsewhere, Page, Routes
from fedgrove.console.settings import Settings
from fedgrove_server.service import preflight
from fedgrove_server.state.directory import CoordinatorDirectory
from fedgrove_shared.errors import UserError

routes = Routes()


@routes.page(SET_UP)
def setting_up(hub: CoordinatorConsole) -> Page | Elsewhere:
    return Elsewhere("/") if hub.is_set_up() else Page("coordinator/set_up.html")


@routes.action(SET_UP, "Setting up")
def set_up(hub: CoordinatorConsole, form: Form) -> Done:
    with hub.serving.paused():
        CoordinatorDirectory.create(hub.folder, [form.text("host")], _port(form))
        _settings(form).save(hub.folder)
    return Done("/sites", "The coordinator is set up. Next, send each site the invitation.")


@routes.page("/connection")
def connection(hub: CoordinatorConsole) -> Page:
    return Page("coordinator/connection.html", invite=hub.shown.invite)


@routes.action("/connection", "Changing the address")
def move(hub: CoordinatorConsole, form: Form) -> Done:
    directory = hub.directory
    before = directory.invite
    with hub.serving.paused():
        if (form.text("host"), _port(form)) != (before.host, before.port):
            directory.renew([form.text("host")], _port(form))
        _settings(form).save(hub.folder)
    if directory.invite == before:
        return Done("/connection", "Saved.")
    return Done("/sites", "The address has changed. Send each site the new invitation.")


@routes.action("/connection/renew", "Renewing the certificate", back="/connection")
def renew(hub: CoordinatorConsole, form: Form) -> Done:
    expires = hub.directory.renew()
    return Done("/connection", f"The certificate is valid until {expires:%Y-%m-%d}.")


@routes.action("/connection/check", "Checking the connection", back="/connection")
def check(hub: CoordinatorConsole, form: Form) -> Done:
    return Done.checked("/connection", preflight.check(hub.directory, hub.settings.listen))


def _port(form: Form) -> int:
    port = form.whole_number("port", "The port")
    if port is None or not 1 <= port <= 65535:
        raise UserError("The port must be from 1 to 65535.")
    return port


def _settings(form: Form) -> Settings:
    return Settings(by_files=form.is_ticked("by_files"), listen=form.text("listen") or None)
