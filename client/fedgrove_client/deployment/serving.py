"""`site serve`: dial the coordinator, and answer what the operator has approved."""

import logging
import threading
import time
from contextlib import closing, suppress
from typing import NoReturn

from flwr.app import Context, RecordDict
from flwr.clientapp import ClientApp

from fedgrove_client.app import build_client_app
from fedgrove_client.deployment.approving import open_approvals
from fedgrove_client.deployment.connection import FAILURES, Connection
from fedgrove_client.deployment.desk import RUNS_IN_MEMORY, Desk
from fedgrove_client.deployment.diagnosis import describe_skew, diagnose, is_revocation
from fedgrove_client.deployment.home import LOG_FILE, SiteHome
from fedgrove_shared.errors import UserError
from fedgrove_shared.service import log_to, sole_server_of

log = logging.getLogger("fedgrove.site")

_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.05, 10.0


def serve(home: SiteHome) -> NoReturn:
    """Until interrupted or revoked. It may be killed at any moment."""
    with sole_server_of(home.folder):
        log_to(home.folder / LOG_FILE)
        desk = Desk(home)
        for approval in open_approvals(home)[-RUNS_IN_MEMORY:]:
            try:
                desk.load(approval)
            except (UserError, OSError) as error:
                log.warning("%s: %s", approval.proposal.run, error)
        _stay_connected(home, build_client_app(desk.find_run, desk.note_stray))


class _Outage:
    """Paces the attempts to reconnect, and logs each cause once."""

    def __init__(self) -> None:
        self._since: float | None = None
        self._cause = ""

    def end(self) -> None:
        self._since, self._cause = None, ""

    def wait(self, cause: str) -> None:
        if cause != self._cause:
            log.warning("%s The site keeps trying.", cause)
        self._since, self._cause = self._since or time.monotonic(), cause
        # A short outage costs a tenth more than its length, and a long one few attempts.
        time.sleep(min(_SHORTEST_PAUSE + (time.monotonic() - self._since) / 10, _LONGEST_PAUSE))


def _stay_connected(home: SiteHome, app: ClientApp) -> NoReturn:
    outage = _Outage()
    while True:
        invite = home.invite
        with closing(Connection(invite, home.secrets.node_key)) as connection:
            try:
                node = connection.activate()
                log.info("%s is connected to %s.", home.secrets.name, invite.address)
                if skew := describe_skew(connection.signer.clock_lead):
                    log.warning("%s", skew)
                _answer(connection, app, node, outage)
            except FAILURES as error:
                cause = diagnose(error, invite)
                if is_revocation(error):
                    log.error("%s", cause)
                    raise UserError("This site was revoked, so it has stopped.") from None
        outage.wait(cause)


def _answer(connection: Connection, app: ClientApp, node: int, outage: _Outage) -> NoReturn:
    ended = threading.Event()
    threading.Thread(target=_beat, args=(connection, ended), daemon=True).start()
    try:
        while True:
            if message := connection.receive():
                context = Context(message.metadata.run_id, node, {}, RecordDict(), {})
                connection.send(app(message, context))
            # Not on connecting: a proxy that drops every reply must not cause a storm of repeats.
            outage.end()
    finally:
        ended.set()


def _beat(connection: Connection, ended: threading.Event) -> None:
    """So that the coordinator can tell a site that is computing from one that is lost."""
    with suppress(RuntimeError):  # raised once the connection is closed
        while not ended.is_set():
            try:
                connection.heartbeat()
            except FAILURES:
                ended.wait(1)
