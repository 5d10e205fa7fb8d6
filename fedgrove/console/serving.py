"""Keeping a folder served for as long as its console runs, unless another process serves it.

The serving has a process of its own. So no page can change how long a site's reply takes, which the
coordinator can see, and no reply can hold a page up.
"""

import multiprocessing
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from multiprocessing.process import BaseProcess
from multiprocessing.queues import SimpleQueue
from pathlib import Path

from fedgrove.console.settings import Settings
from fedgrove_shared.errors import UserError
from fedgrove_shared.service.process import is_served

_LOOK_SECONDS = 0.5
_RETRY_SECONDS = 30.0
_PROCESSES = multiprocessing.get_context("spawn")


def serve_site(folder: Path) -> None:
    from fedgrove_client.service import daemon
    from fedgrove_client.state.directory import SiteDirectory

    daemon.serve(SiteDirectory(folder))


def serve_coordinator(folder: Path) -> None:
    from fedgrove_server.service import daemon
    from fedgrove_server.state.directory import CoordinatorDirectory

    daemon.serve(CoordinatorDirectory(folder), Settings.of(folder).listen)


class Serving:
    def __init__(
        self, folder: Path, serve: Callable[[Path], None], is_set_up: Callable[[], bool]
    ) -> None:
        self._folder = folder
        self._serve = serve
        self._is_set_up = is_set_up
        self._lock = threading.Lock()
        self._child: BaseProcess | None = None
        self._last_words: SimpleQueue[str] | None = None
        self._next_start = 0.0
        self._ended = threading.Event()
        self.is_served = False
        """This tells whether any process served the folder at the last look."""
        self.problem = ""
        """This says why the console's own serving last stopped."""

    @contextmanager
    def kept_up(self) -> Iterator[None]:
        watcher = threading.Thread(target=self._watch, daemon=True)
        watcher.start()
        try:
            yield
        finally:
            self._ended.set()
            watcher.join()
            self._stop()

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Stop the console's own serving for the block. It then starts afresh, if it is wanted."""
        with self._lock:
            self._stop()
            self.problem = ""
            self._next_start = 0
            yield

    def _watch(self) -> None:
        while not self._ended.is_set():
            if self._lock.acquire(timeout=_LOOK_SECONDS):
                try:
                    self._look()
                except (UserError, OSError) as error:
                    self.problem = str(error)
                finally:
                    self._lock.release()
                self._ended.wait(_LOOK_SECONDS)

    def _look(self) -> None:
        if not self._is_set_up():
            return
        was_served = self.is_served
        self.is_served = is_served(self._folder)
        if was_served and self.is_served:  # one look can catch a process that is about to fail
            self.problem = ""
        if self._child and not self._child.is_alive():
            self._note_the_end(self._child)
        is_wanted = not (self.is_served or Settings.of(self._folder).by_files)
        if is_wanted and self._child is None and time.monotonic() >= self._next_start:
            self._last_words = _PROCESSES.SimpleQueue()
            arguments = self._serve, self._folder, self._last_words
            self._child = _PROCESSES.Process(target=_serve, args=arguments, daemon=True)
            self._child.start()

    def _note_the_end(self, child: BaseProcess) -> None:
        self._child = None
        self._next_start = time.monotonic() + _RETRY_SECONDS
        if child.exitcode == 0:  # as when the site has been revoked
            self._next_start = float("inf")
        elif self._last_words and not self._last_words.empty():
            self.problem = self._last_words.get()
        else:
            self.problem = "Serving stopped unexpectedly. It starts again within a minute."

    def _stop(self) -> None:
        """Serving may be killed at any moment, since all its state is on disk."""
        if self._child:
            self._child.kill()
            self._child.join()
            self._child = None
            self.is_served = False


def _serve(serve: Callable[[Path], None], folder: Path, last_words: "SimpleQueue[str]") -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the console, which then ends this
    threading.Thread(target=_end_with_the_console, daemon=True).start()
    try:
        serve(folder)
    except (UserError, OSError) as error:
        with suppress(OSError):
            last_words.put(str(error)[:1000])  # a longer text could fill the pipe, and wait
        raise SystemExit(1) from None


def _end_with_the_console() -> None:
    """A console that is killed must not leave a site answering unseen."""
    if console := multiprocessing.parent_process():
        console.join()
        os._exit(1)
