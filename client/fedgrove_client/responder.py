"""From a request's bytes to an answer. Whatever goes wrong, only a fixed code leaves the site."""

import hashlib
import logging
from collections.abc import Callable

from fedgrove_client.guard.sent_log import Sent
from fedgrove_client.site_run import ClosedRun
from fedgrove_shared.errors import UserError
from fedgrove_shared.protocol.codes import Code, RefusalError
from fedgrove_shared.protocol.messages import PROTOCOL_VERSION, Envelope
from fedgrove_shared.protocol.transport import Answer

log = logging.getLogger("fedgrove.site")

FindRun = Callable[[Envelope], ClosedRun]
"""This is the site's part in the envelope's run. It raises `RefusalError` if there is none to
play."""
NoteStray = Callable[[Sent, str | None], None]
"""This logs a refusal that no `SiteRun` saw. It is given the name of the run, if one was
legible."""


def open_envelope(request: bytes) -> Envelope:
    try:
        return Envelope.from_bytes(request)
    except (ValueError, LookupError, TypeError) as error:
        raise RefusalError(Code.UNDECLARED_REQUEST, f"not a fedgrove request: {error}") from None


def respond(
    request: bytes,
    find_run: FindRun,
    note_stray: NoteStray | None = None,
    *,
    read: Callable[[bytes], Envelope] = open_envelope,
) -> Answer:
    """Return the reply to a request, or the code of its refusal."""
    try:
        return _reply(request, find_run, note_stray, read)
    except Exception as error:
        code = _code_of(error)
        unforeseen = code is Code.INTERNAL or error.__cause__ is not None
        log.exception("%s: %s", code.label, error, exc_info=unforeseen)
        return code


def _reply(
    request: bytes,
    find_run: FindRun,
    note_stray: NoteStray | None,
    read: Callable[[bytes], Envelope],
) -> bytes:
    digest = hashlib.sha256(request).hexdigest()
    envelope = None
    run = None
    try:
        envelope = read(request)
        if envelope.protocol != PROTOCOL_VERSION:
            detail = f"the coordinator speaks protocol {envelope.protocol}, not {PROTOCOL_VERSION}"
            raise RefusalError(Code.VERSION_MISMATCH, detail)
        run = find_run(envelope)
        return run.answer(envelope, digest)
    except Exception as error:
        code = _code_of(error)
        if run and envelope:
            run.note_refusal(envelope, digest, code)
        elif note_stray:
            name, number = (envelope.run, envelope.round) if envelope else (None, 0)
            note_stray(Sent.refusing(code, digest, "unread", number), name)
        raise


def _code_of(error: Exception) -> Code:
    if isinstance(error, RefusalError):
        return error.code
    return Code.DAMAGED_ACCOUNT if isinstance(error, UserError) else Code.INTERNAL
