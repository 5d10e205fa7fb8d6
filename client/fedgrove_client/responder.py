"""From a request's bytes to an answer. Whatever goes wrong, only a fixed code leaves the site."""

import hashlib
import logging
from collections.abc import Callable
from functools import lru_cache

from fedgrove_client.guard.sent_log import Sent
from fedgrove_client.site_run import ClosedRun
from fedgrove_shared.errors import UserError
from fedgrove_shared.protocol.codes import Code, RefusalError
from fedgrove_shared.protocol.messages import PROTOCOL_VERSION, Envelope
from fedgrove_shared.protocol.transport import Answer

log = logging.getLogger("fedgrove.site")

FindRun = Callable[[Envelope], ClosedRun]
"""The site's part in the envelope's run. It raises `RefusalError` if there is none to play."""
NoteStray = Callable[[Sent, str | None], None]
"""Logs a refusal that no `SiteRun` saw. It is given the name of the run, if one was legible."""


def respond(request: bytes, find_run: FindRun, note_stray: NoteStray | None = None) -> Answer:
    try:
        return _reply(request, find_run, note_stray)
    except Exception as error:
        code = _code_of(error)
        unforeseen = code is Code.INTERNAL or error.__cause__ is not None
        log.exception("%s: %s", code.label, error, exc_info=unforeseen)
        return code


def _reply(request: bytes, find_run: FindRun, note_stray: NoteStray | None) -> bytes:
    digest, envelope, run = _digest(request), None, None
    try:
        envelope = _open(request)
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


@lru_cache(maxsize=1)
def _digest(request: bytes) -> str:
    return hashlib.sha256(request).hexdigest()


@lru_cache(maxsize=1)
def _open(request: bytes) -> Envelope:
    """Cached, since every site of a simulation reads the same bytes."""
    try:
        return Envelope.from_bytes(request)
    except (ValueError, LookupError, TypeError) as error:
        raise RefusalError(Code.UNDECLARED_REQUEST, f"not a fedgrove request: {error}") from None


def _code_of(error: Exception) -> Code:
    if isinstance(error, RefusalError):
        return error.code
    return Code.DAMAGED_ACCOUNT if isinstance(error, UserError) else Code.INTERNAL
