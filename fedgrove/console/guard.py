"""Who may use a console. It shows patients' data and can approve a run, so every call passes here.

The secret is the first part of every path, and not a cookie, because a browser would send a cookie
to every other port of this computer too.
"""

import secrets

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

LOOPBACK = "127.0.0.1"
MAX_UPLOAD_BYTES = 2**28

_PAGE_POLICY = (
    "default-src 'none'; style-src 'self'; script-src 'self'; connect-src 'self'; img-src data:; "
    "form-action 'self'; frame-ancestors 'none'; base-uri 'none'"
)
_HEADERS = {
    "content-security-policy": _PAGE_POLICY,
    "cache-control": "no-store",
    "referrer-policy": "same-origin",
    "x-content-type-options": "nosniff",
    "cross-origin-opener-policy": "same-origin",
    "cross-origin-resource-policy": "same-origin",
}


def new_secret() -> str:
    return secrets.token_urlsafe(24)


class Guard:
    """This is an ASGI application, which passes on only the calls of the console's own pages."""

    def __init__(self, app: ASGIApp, secret: str, port: int) -> None:
        self._app = app
        self._secret = secret.encode()
        # A browser leaves out the default port.
        suffix = "" if port == 80 else f":{port}"
        self._hosts = {f"{LOOPBACK}{suffix}", f"localhost{suffix}"}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_guarded(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in _HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        if objection := self._objection(scope):
            await PlainTextResponse(objection, 403)(scope, receive, send_guarded)
        else:
            await self._app(scope, receive, send_guarded)

    def _objection(self, scope: Scope) -> str | None:
        headers = Headers(scope=scope)
        host = headers.get("host")
        # Another name that resolves to this computer is how a web page would reach the console.
        if host not in self._hosts:
            return "Refused: open the console at the address that it printed."
        offered = scope["path"].removeprefix("/").partition("/")[0]
        if not secrets.compare_digest(offered.encode(errors="replace"), self._secret):
            return (
                "Refused: this address lacks the console's secret, which is new each time that it "
                "starts. Open the whole address that it printed."
            )
        origin = headers.get("origin")
        only_reads = scope["method"] in ("GET", "HEAD")
        if origin != f"http://{host}" and not (only_reads and origin is None):
            return "Refused: this request did not come from one of the console's own pages."
        return None
