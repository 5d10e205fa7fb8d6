"""Handing a finished run's model to a site that was dropped from it, or that joined later."""

import logging
import time
from threading import Thread

from fedgrove_server.state.attendance import ATTENDANCE_FILE
from fedgrove_server.state.directory import CoordinatorDirectory
from fedgrove_server.state.runs import StoredRun
from fedgrove_server.transport.link import Link
from fedgrove_shared.errors import UserError
from fedgrove_shared.protocol.codes import Code

log = logging.getLogger("fedgrove.coordinator")

_LOOK_SECONDS = 1.0


class Couriers:
    """Each site that is owed a model has a thread, for as long as that site stays connected."""

    def __init__(self, directory: CoordinatorDirectory, link: Link) -> None:
        self._directory = directory
        self._link = link
        self._threads: dict[tuple[str, str], Thread] = {}
        self._next_look = 0.0
        self._troubles = set[str]()

    def send_out(self) -> None:
        if time.monotonic() < self._next_look:
            return
        self._next_look = time.monotonic() + _LOOK_SECONDS
        self._threads = {key: thread for key, thread in self._threads.items() if thread.is_alive()}
        for path in self._directory.folder.glob(f"runs/*/{ATTENDANCE_FILE}"):
            run = StoredRun(self._directory, path.parent.name)
            try:
                due = self._link.connected().intersection(run.owed())
            except UserError as error:
                self._say_once(f"{run.name}: {error}")
                continue
            for site in due:
                if (run.name, site) not in self._threads:
                    thread = Thread(target=self._serve, args=(run, site), daemon=True)
                    self._threads[run.name, site] = thread
                    thread.start()

    def _serve(self, run: StoredRun, site: str) -> None:
        try:
            self._deliver(run, site)
        except (UserError, OSError, KeyError) as error:
            self._say_once(f"{run.name}: the model cannot go to {site}. {error}")

    def _deliver(self, run: StoredRun, site: str) -> None:
        """A site that declines is asked ever more rarely, until it reconnects or is named again."""
        link = self._link
        request = run.delivery().request
        pause = _LOOK_SECONDS
        transport = link.transport(
            [self._directory.sites()[site]], lambda silent: sorted(link.connected() & {*silent})
        )
        stamp = run.attendance.stamp()
        due = 0.0
        while site in link.connected() and stamp == run.attendance.stamp():
            if time.monotonic() >= due:
                for _, answer in list(transport.exchange(request, [site])):
                    if not isinstance(answer, Code):
                        run.attendance.note(site, owed=False)
                        log.info("%s: %s has the model.", run.name, site)
                        return
                    self._say_once(f"{run.name}: {site} declined the model: {answer.meaning}.")
                due = time.monotonic() + pause
                pause = pause * 1.5
            time.sleep(0.1)

    def _say_once(self, trouble: str) -> None:
        if trouble not in self._troubles:
            self._troubles.add(trouble)
            log.warning("%s", trouble)
