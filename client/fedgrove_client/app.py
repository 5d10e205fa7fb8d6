"""The ClientApp. Whatever goes wrong behind it, only a fixed code leaves the site."""

import hashlib
import logging
from collections.abc import Callable

from flwr.app import Context, Error, Message
from flwr.clientapp import ClientApp

from fedgrove_client.site import SiteRun
from fedgrove_shared.errors import Code, RefusalError, UserError
from fedgrove_shared.messages import PROTOCOL_VERSION, Envelope
from fedgrove_shared.wire import as_content, payload_of

log = logging.getLogger("fedgrove.site")

FindRun = Callable[[Context, Envelope], SiteRun]
"""The node's part in the envelope's run. It raises `RefusalError` if there is none to play."""


def build_client_app(find_run: FindRun) -> ClientApp:
    app = ClientApp()

    @app.query()
    def answer(message: Message, context: Context) -> Message:
        try:
            return Message(as_content(_answer(message, context, find_run)), reply_to=message)
        except Exception as error:
            code = _code_of(error)
            log.exception("%s: %s", code.label, error, exc_info=code is Code.INTERNAL)
            return Message(Error(code.value, code.label), reply_to=message)

    return app


def _answer(message: Message, context: Context, find_run: FindRun) -> bytes:
    try:
        payload = payload_of(message)
        envelope = Envelope.from_bytes(payload)
    except (ValueError, LookupError, TypeError) as error:
        raise RefusalError(Code.UNDECLARED_REQUEST, f"not a fedgrove request: {error}") from None
    if envelope.protocol != PROTOCOL_VERSION:
        detail = f"the coordinator speaks protocol {envelope.protocol}, not {PROTOCOL_VERSION}"
        raise RefusalError(Code.VERSION_MISMATCH, detail)
    digest, run = hashlib.sha256(payload).hexdigest(), find_run(context, envelope)
    try:
        return run.answer(envelope, digest)
    except Exception as error:
        run.note_refusal(envelope, digest, _code_of(error))
        raise


def _code_of(error: Exception) -> Code:
    if isinstance(error, RefusalError):
        return error.code
    return Code.BAD_TABLE if isinstance(error, UserError) else Code.INTERNAL
