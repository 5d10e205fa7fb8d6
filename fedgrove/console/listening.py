"""Putting a console on a port of this computer, and opening it in the browser."""

import os
import socket
import sys
import threading
import webbrowser
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import uvicorn

from fedgrove.console.guard import LOOPBACK
from fedgrove.console.pages import Console, Routes, application
from fedgrove_shared.errors import UserError


@contextmanager
def listening(console: Console, groups: list[Routes], port: int = 0) -> Iterator[str]:
    """Yield the console's address, with its secret. With no port, the system picks a free one."""
    try:
        listener = socket.create_server((LOOPBACK, port))
    except OSError as error:
        reason = os.strerror(error.errno or 0)
        raise UserError(f"Cannot listen on port {port}: {reason}. Leave out --port.") from None
    port = listener.getsockname()[1]
    config = uvicorn.Config(
        application(console, groups, port),
        interface="asgi3",
        http="h11",
        ws="none",
        lifespan="off",
        log_config=None,
        log_level="error",
        access_log=False,  # it would hold the secret
        server_header=False,
        proxy_headers=False,
        timeout_graceful_shutdown=1,
    )
    server = uvicorn.Server(config)
    thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
    with listener:
        thread.start()
        try:
            yield f"http://{LOOPBACK}:{port}/{console.secret}/"
        finally:
            server.should_exit = True
            thread.join()


@contextmanager
def opened_in_browser(address: str) -> Iterator[None]:
    """On Linux every user can read a browser's command line, so a private file leads it there."""
    if sys.platform in ("win32", "darwin"):
        webbrowser.open(address)
        yield
    elif {"DISPLAY", "WAYLAND_DISPLAY", "BROWSER"}.isdisjoint(os.environ):
        yield  # a browser for terminals would take over the window that shows the address
    else:
        with TemporaryDirectory(prefix="fedgrove-") as folder:
            page = Path(folder, "open.html")
            refresh = f'<meta http-equiv="refresh" content="0; url={address}">'
            page.write_text(f"<!doctype html>{refresh}", encoding="utf-8")
            threading.Thread(target=webbrowser.open, args=(page.as_uri(),), daemon=True).start()
            yield
