"""`coordinator exchange`: take replies from a box, move the run on, and leave the next request."""

import time
from collections.abc import Callable
from pathlib import Path

from fedgrove_server.aggregation.federation import SiteError
from fedgrove_server.service.driver import Driver
from fedgrove_server.state.directory import LOG_FILE, CoordinatorDirectory
from fedgrove_server.state.runs import StoredRun
from fedgrove_server.transport.box import CoordinatorBox
from fedgrove_shared.files import storage
from fedgrove_shared.protocol.messages import Envelope
from fedgrove_shared.service.process import is_served, logging_to, sole_server_of
from fedgrove_shared.stages.deliver.messages import Finish

_LOOK_SECONDS = 0.05


def exchange(
    directory: CoordinatorDirectory, run: StoredRun, folder: Path, say: Callable[[str], None]
) -> list[str]:
    """Return the sites whose requests now wait in `folder`. None do once the run has stopped.

    If `serve` is running it drives the run, and this waits while only connected sites owe a reply.
    """
    box = CoordinatorBox(folder, directory, run)
    for line in box.take_replies():
        say(line)
    if run.state != "finished":
        run.enqueue()
    while run.state == "running":
        if not is_served(directory.folder):
            with sole_server_of(directory.folder), logging_to(directory.folder / LOG_FILE):
                driver = Driver(directory, run)
                driver.drive()
                driver.settle()
        if sites := _leave_requests(run, box):
            if refusals := {site: box.refusals[site] for site in sites if site in box.refusals}:
                raise SiteError(refusals)
            return sites
        time.sleep(_LOOK_SECONDS)
    if run.state == "finished" and (pending := run.mailbox.pending()):
        # Again on every call, in case the box with a site's model was lost.
        left = [s for s in pending.sites if run.mailbox.receipt_file(pending.digest, s).exists()]
        for site in run.owed():
            if run.mailbox.reply_file(pending.digest, site).exists():
                run.attendance.note(site, owed=False)
        left = sorted(directory.sites().keys() & {*left, *run.owed()})
        box.leave_requests(pending, left)
        if left:
            say(f"{folder} holds the last message for {', '.join(left)}. It needs no reply.")
    return []


def _leave_requests(run: StoredRun, box: CoordinatorBox) -> list[str]:
    """Leave requests for the sites that owe a reply and are not connected.

    Return those that still owe one.
    """
    progress = run.progress
    mailbox = run.mailbox
    pending = mailbox.pending() if progress.lost and not progress.problem else None
    if (
        pending is None
        or (envelope := Envelope.from_bytes(pending.request)).round != progress.round
    ):
        return []
    digest = pending.digest
    sites = [site for site in progress.lost if not mailbox.is_settled(digest, site)]
    if sites:
        box.leave_requests(pending, sites)
    if envelope.kind != Finish.kind:
        return sites
    for site in sites:
        storage.write_atomically(mailbox.receipt_file(digest, site), "", durable=True)
    return []
