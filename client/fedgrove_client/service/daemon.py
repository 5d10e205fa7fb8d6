"""`site serve`: dial the coordinator, and answer what the operator has approved."""

import logging
import time
from contextlib import closing, suppress
from typing import NoReturn

from fedgrove_client.responder import open_envelope
from fedgrove_client.state import standing
from fedgrove_client.state.contact import Contact
from fedgrove_client.state.decisions import decisions
from fedgrove_client.state.directory import LOG_FILE, SiteDirectory
from fedgrove_client.state.run_registry import RunRegistry
from fedgrove_client.transport.connection import FAILURES, Connection
from fedgrove_client.transport.diagnosis import describe_skew, diagnose, is_rejection
from fedgrove_client.transport.node import Node
from fedgrove_shared.errors import UserError
from fedgrove_shared.protocol.codes import RefusalError
from fedgrove_shared.protocol.transport import Answer
from fedgrove_shared.service.process import logging_to, sole_server_of
from fedgrove_shared.transport.fleet import Decisions, Rejection

log = logging.getLogger("fedgrove.site")

_MIN_PAUSE = 0.05
_MAX_PAUSE = 10.0
_SECONDS_BETWEEN_APPLICATIONS = 300


def serve(directory: SiteDirectory) -> None:
    """Serve until interrupted or revoked. It may be killed at any moment."""
    with sole_server_of(directory.folder), logging_to(directory.folder / LOG_FILE, echo=True):
        Contact().save(directory)
        registry = RunRegistry(directory)
        registry.prepare()
        _Session(directory, registry).stay_connected()


class _Outage:
    """This paces the attempts to reconnect, and logs each cause once."""

    def __init__(self) -> None:
        self._since: float | None = None
        self._cause = ""

    def end(self) -> None:
        self._since = None
        self._cause = ""

    def wait(self, cause: str) -> None:
        if cause != self._cause:
            log.warning("%s The site keeps trying.", cause)
        self._since = self._since or time.monotonic()
        self._cause = cause
        # A short outage costs a tenth more than its length, and a long one few attempts.
        time.sleep(min(_MIN_PAUSE + (time.monotonic() - self._since) / 10, _MAX_PAUSE))


class _Session:
    def __init__(self, directory: SiteDirectory, registry: RunRegistry) -> None:
        self._directory = directory
        self._registry = registry
        self._node = Node(self._respond)
        self._outage = _Outage()
        self._next_application = time.monotonic()
        self._announced = set[str]()
        self._contact = Contact()
        self._told: Decisions | None = None
        self._standing_problem = ""

    def stay_connected(self) -> None:
        while True:
            with closing(Connection(self._directory)) as connection:
                try:
                    self._answer(connection)
                except FAILURES as error:
                    cause = diagnose(error, connection.invite)
                    if is_rejection(error, Rejection.REVOKED):
                        log.error("%s The site has stopped, and should not be restarted.", cause)
                        self._note(Contact(state="revoked", cause=cause))
                        return
                    if is_rejection(error, Rejection.NOT_ADMITTED):
                        self._note(Contact(state="not admitted", cause=cause))
                        self._apply(connection)
                    else:
                        self._note(Contact(state="lost", cause=cause))
            self._outage.wait(cause)

    def _answer(self, connection: Connection) -> NoReturn:
        with self._node.active(connection):
            name = self._directory.secrets.name
            log.info("%s is connected to %s.", name, connection.invite.address)
            if skew := describe_skew(connection.signer.clock_lead):
                log.warning("%s", skew)
            self._note(Contact(state="connected"))
            self._told = None
            self._look_for_plans(connection)
            while True:
                if not self._node.answer_next(connection):
                    self._look_for_plans(connection)
                # Not on connecting: a proxy that drops every reply must not cause a storm of calls.
                self._outage.end()

    def _note(self, contact: Contact) -> None:
        if contact != self._contact:
            contact.save(self._directory)
            self._contact = contact

    def _apply(self, connection: Connection) -> None:
        if time.monotonic() >= self._next_application:
            with suppress(*FAILURES):
                connection.apply()
                self._next_application = time.monotonic() + _SECONDS_BETWEEN_APPLICATIONS

    def _look_for_plans(self, connection: Connection) -> None:
        with suppress(OSError):  # on a full disk they are fetched again later
            connection.fetch_plans()
        self._use_standing_approvals()
        offered = set(self._directory.unapproved())
        for run in sorted(offered - self._announced):
            log.info("%s awaits your approval. See `fedgrove site approve`.", run)
        self._announced = offered
        if (decided := decisions(self._directory)) != self._told:
            connection.tell(decided)
            self._told = decided

    def _respond(self, request: bytes) -> Answer:
        """A run may start before the site has seen its plan, which a standing approval covers."""
        directory = self._directory
        # Whatever goes wrong here, the registry still answers the request or refuses it.
        with suppress(RefusalError, UserError, *FAILURES):
            has_standing = bool(standing.in_force(directory))
            if has_standing and not directory.approval_file(open_envelope(request).run).exists():
                with closing(Connection(directory)) as connection:
                    self._look_for_plans(connection)
        return self._registry.respond(request)

    def _use_standing_approvals(self) -> None:
        """A damaged record or a full disk is logged once, and stops no approved run."""
        directory = self._directory
        problem = ""
        try:
            standing.approve_covered(directory, directory.unapproved().values())
            standing.clear_rows(directory)
        except (UserError, OSError) as error:
            problem = str(error)
        if problem and problem != self._standing_problem:
            log.warning("%s", problem)
        self._standing_problem = problem
