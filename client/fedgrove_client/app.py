"""The ClientApp. Whatever goes wrong behind it, only a fixed code leaves the site."""

import hashlib
import logging
from collections.abc import Callable

from flwr.app import Context, Error, Message
from flwr.clientapp import ClientApp

from fedgrove_client.sent_log import Sent
from fedgrove_client.site import SiteRun
from fedgrove_shared.errors import Code, RefusalError, UserError
from fedgrove_shared.messages import PROTOCOL_VERSION, Envelope
from fedgrove_shared.wire import as_content, payload_of

log = logging.getLogger("fedgrove.site")

FindRun = Callable[[Context, Envelope], SiteRun]
"""The node's part in the envelope's run. It raises `RefusalError` if there is none to play."""

NoteStray = Callable[[Context, Sent, str | None], None]
"""Records a refusal that no `SiteRun` saw. It is given the name of the run, if one was legible."""


def build_client_app(find_run: FindRun, note_stray: NoteStray | None = None) -> ClientApp:
    app = ClientApp()

    @app.query()
    def answer(message: Message, context: Context) -> Message:
        try:
            payload = _answer(message, context, find_run, note_stray)
            return Message(as_content(payload), reply_to=message)
        except Exception as error:
            code = _code_of(error)
            log.exception("%s: %s", code.label, error, exc_info=code is Code.INTERNAL)
            return Message(Error(code.value, code.label), reply_to=message)

    return app


def _answer(
    message: Message, context: Context, find_run: FindRun, note_stray: NoteStray | None
) -> bytes:
    digest, envelope, run = "", None, None
    try:
        digest, envelope = _open(message)
        if envelope.protocol != PROTOCOL_VERSION:
            detail = f"the coordinator speaks protocol {envelope.protocol}, not {PROTOCOL_VERSION}"
            raise RefusalError(Code.VERSION_MISMATCH, detail)
        run = find_run(context, envelope)
        return run.answer(envelope, digest)
    except Exception as error:
        code = _code_of(error)
        if run and envelope:
            run.note_refusal(envelope, digest, code)
        elif note_stray:
            name, number = (envelope.run, envelope.round) if envelope else (None, 0)
            note_stray(context, Sent.refusing(code, digest, "unread", number), name)
        raise


def _open(message: Message) -> tuple[str, Envelope]:
    try:
        payload = payload_of(message)
        return hashlib.sha256(payload).hexdigest(), Envelope.from_bytes(payload)
    except (ValueError, LookupError, TypeError) as error:
        raise RefusalError(Code.UNDECLARED_REQUEST, f"not a fedgrove request: {error}") from None


def _code_of(error: Exception) -> Code:
    if isinstance(error, RefusalError):
        return error.code
    return Code.BAD_TABLE if isinstance(error, UserError) else Code.INTERNAL
