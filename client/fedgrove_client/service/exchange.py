"""`site exchange`: answer the requests in a box, and say what each reply holds."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

from fedgrove_client.guard.sent_account import account
from fedgrove_client.state import standing
from fedgrove_client.state.approvals import ending, last_request
from fedgrove_client.state.directory import LOG_FILE, SiteDirectory
from fedgrove_client.state.run_registry import RunRegistry
from fedgrove_client.transport.box import Letter, SiteBox
from fedgrove_shared.errors import UserError
from fedgrove_shared.files import storage
from fedgrove_shared.protocol.codes import Code
from fedgrove_shared.service.process import logging_to, sole_server_of
from fedgrove_shared.service.text import printable
from fedgrove_shared.transport.signed_file import REPLY, RefusedFileError, SignedFile, files_in

Say = Callable[[str], None]


def exchange(directory: SiteDirectory, folder: Path, say: Say) -> None:
    """Raise if the site declines a request, or if every file in the box is refused."""
    if not folder.is_dir():
        raise UserError(f"{folder} is not a folder. Give the one that holds the request.")
    box = SiteBox(folder, directory)
    letters = dict[str, Letter]()
    with sole_server_of(directory.folder), logging_to(directory.folder / LOG_FILE):
        requests = list(box.requests())
        refused = [error for error in requests if isinstance(error, RefusedFileError)]
        genuine = [letter for letter in requests if isinstance(letter, Letter)]
        for letter in sorted(genuine, key=lambda letter: -letter.address.round):
            if reason := _objection(directory, letter, letters.get(letter.address.run)):
                refused.append(RefusedFileError(letter.path, reason))
            else:
                letters[letter.address.run] = letter
        if refused and not letters:
            raise UserError("\n".join(map(str, refused)))
        for error in refused:
            say(str(error))
        if not letters:
            say(f"{folder} holds no request, so there is nothing to answer.")
        _use_standing_approvals(directory, box, letters.values(), say)
        declined = [_answer(directory, box, letter, say) for letter in letters.values()]
    if any(declined):
        raise UserError("\n".join(filter(None, declined)))


def keep_replies(box: Path, folder: Path) -> None:
    """Move a box's replies into a folder, in place of those to the same runs' earlier rounds."""
    replies = [*files_in(box, REPLY)]
    folder.mkdir(exist_ok=True)
    answered = {SignedFile.open(path).address.run for path in replies}
    for path in files_in(folder, REPLY):
        with suppress(RefusedFileError):
            if SignedFile.open(path).address.run in answered:
                storage.remove(path)
    for path in replies:
        path.replace(folder / path.name)


def _objection(directory: SiteDirectory, letter: Letter, chosen: Letter | None) -> str | None:
    """`chosen` is the request of the same run that is already to be answered."""
    address = letter.address
    if chosen and chosen.address == address:
        return f"it repeats {chosen.path.name}"
    if chosen:
        return f"it is stale, since {chosen.path.name} follows it"
    answered = (line.round for line in directory.sent_in(address.run) if not line.refusal)
    if address.round < (last := max(answered, default=0)):
        return f"it is stale, since it is of round {address.round} and round {last} is answered"
    return None


def _use_standing_approvals(
    directory: SiteDirectory, box: SiteBox, letters: Iterable[Letter], say: Say
) -> None:
    """Approve the plans in the box that are asked about, if a standing approval covers them."""
    unapproved = [
        letter for letter in letters if not directory.approval_file(letter.address.run).exists()
    ]
    try:
        if not (unapproved and standing.in_force(directory)):
            return
    except UserError as error:  # a damaged record must stop no approved run
        say(str(error))
        return
    for plan in filter(None, map(box.plan_of, unapproved)):
        if standing.approve_covered(directory, [plan]):
            say(f"{plan.run} is approved by {directory.approval(plan.run).standing}.")
            continue
        for granted in standing.in_force(directory):
            reason = standing.objection(directory, granted, plan)
            say(printable(f"{granted.name} does not cover {plan.run}. {reason}"))


def _answer(directory: SiteDirectory, box: SiteBox, letter: Letter, say: Say) -> str | None:
    """Return why the site declined, if it did."""
    run = letter.address.run
    reply = box.reply_file(letter)
    if box.holds_reply(letter):
        say(f"{letter.path} is already answered. {_next_step(directory, run, reply)}")
        return None
    answer = RunRegistry(directory).respond(letter.request)
    if isinstance(answer, Code):
        box.leave_reply(letter, answer)
        return (
            f"Declined {letter.path} with {answer.label}: {answer.meaning}. {reply.name} holds "
            f"only that code, and {directory.folder / LOG_FILE} has the detail. Once that is "
            "settled, the same command answers the request."
        )
    digest = letter.address.request_sha256
    lines = [line for line in directory.sent_in(run) if line.request_sha256 == digest]
    first = next(line for line in lines if not line.refusal)
    say(account(f"What the reply to {letter.path.name} holds", [first]))
    box.leave_reply(letter, answer)
    say(_next_step(directory, run, reply))
    return None


def _next_step(directory: SiteDirectory, run: str, reply: Path) -> str:
    if last_request(directory, run):
        return f"No reply is needed. {run}: {ending(directory, run)}"
    return f"Take {reply} to the coordinator."
