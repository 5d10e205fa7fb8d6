"""`coordinator serve`: listen for sites, and drive each queued run in a thread of its own."""

import asyncio
import logging
import socket
from threading import Thread

from fedgrove_server.service.courier import Couriers
from fedgrove_server.service.driver import Driver
from fedgrove_server.service.preflight import certificate_findings
from fedgrove_server.service.status import Presence
from fedgrove_server.state.directory import LOG_FILE, CoordinatorDirectory
from fedgrove_server.state.runs import StoredRun, queue_of
from fedgrove_server.transport.door import Door
from fedgrove_server.transport.link import Link
from fedgrove_server.transport.listener import bind, listen_on, place_to_listen
from fedgrove_shared.service.process import logging_to, sole_server_of

log = logging.getLogger("fedgrove.coordinator")

_TICK_SECONDS = 0.05
_RETRY_SECONDS = 5.0


def serve(directory: CoordinatorDirectory, listen: str | None = None) -> None:
    """Serve until interrupted. It may be killed at any moment, since all its state is on disk."""
    with sole_server_of(directory.folder), logging_to(directory.folder / LOG_FILE, echo=True):
        host, port = place_to_listen(directory.invite, listen)
        sockets = bind(host, port)
        for finding in certificate_findings(directory):
            if finding.level != "ok":
                log.warning("%s", finding.text)
        addresses = ", ".join(listener.getsockname()[0] for listener in sockets)
        log.info("Serving %s, listening on %s port %d.", directory.invite.address, addresses, port)
        asyncio.run(_serve(directory, sockets))


async def _serve(directory: CoordinatorDirectory, sockets: list[socket.socket]) -> None:
    link = Link(directory)
    listening = listen_on(sockets, Door(directory, link), directory.server_file)
    await asyncio.gather(_Supervisor(directory, link).run(), listening)


class _Supervisor:
    """Starts what is queued, and keeps the files that `status` reads up to date."""

    def __init__(self, directory: CoordinatorDirectory, link: Link) -> None:
        self._directory = directory
        self._link = link
        self._drivers: dict[str, tuple[Driver, Thread]] = {}
        self._couriers = Couriers(directory, link)
        self._presence: Presence | None = None

    async def run(self) -> None:
        queue_of(self._directory).mkdir(exist_ok=True)
        while True:
            try:
                self._follow_queue()
                self._follow_sites()
                self._couriers.send_out()
            except OSError as error:  # such as a disk that is full for a moment
                log.warning("%s. Trying again.", error)
                await asyncio.sleep(_RETRY_SECONDS)
            await asyncio.sleep(_TICK_SECONDS)

    def _follow_queue(self) -> None:
        directory = self._directory
        queued = {path.name for path in queue_of(directory).iterdir() if path.name[0] != "."}
        for name in queued - set(self._drivers):
            driver = Driver(directory, StoredRun(directory, name), self._link)
            thread = Thread(target=driver.drive, daemon=True)
            self._drivers[name] = driver, thread
            thread.start()
        for name, (driver, thread) in list(self._drivers.items()):
            driver.cancelled |= name not in queued
            ended = not thread.is_alive()
            driver.settle()
            if ended:
                del self._drivers[name]

    def _follow_sites(self) -> None:
        nodes = [node for node in self._link.nodes().values() if not node.revoked]
        latest = Presence(
            connected=tuple(sorted(self._link.connected())),
            problems={node.site.name: node.problem for node in nodes if node.problem},
        )
        if latest != self._presence:
            latest.save(self._directory)
            _log_changes(self._presence or Presence(), latest)
            self._presence = latest


def _log_changes(before: Presence, after: Presence) -> None:
    for site in sorted(set(before.connected) ^ set(after.connected)):
        log.info("%s is %s.", site, "connected" if site in after.connected else "not connected")
    for site, problem in after.problems.items() - before.problems.items():
        log.warning("%s was turned away: %s.", site, problem)
