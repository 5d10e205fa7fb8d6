"""What the two long-running processes share: one process for a folder, and its log."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from logging.handlers import RotatingFileHandler
from pathlib import Path

from filelock import FileLock, Timeout

from fedgrove_shared.errors import UserError

_LOCK_FILE = "serve.lock"


@contextmanager
def sole_server_of(folder: Path) -> Iterator[None]:
    """The system frees the lock when its process dies, so a crash leaves nothing to clear."""
    try:
        lock = FileLock(folder / _LOCK_FILE).acquire(timeout=2)
    except Timeout:
        raise UserError(f"Another process is already serving {folder}.") from None
    with lock:
        yield


def is_served(folder: Path) -> bool:
    try:
        # Another observer may hold the lock for a moment.
        with FileLock(folder / _LOCK_FILE).acquire(timeout=0.05, poll_interval=0.01):
            return False
    except Timeout:
        return True


@contextmanager
def logging_to(path: Path, *, echo: bool = False) -> Iterator[None]:
    """Send fedgrove's log to a rotating file. `echo` also sends it to standard error."""
    logger = logging.getLogger("fedgrove")
    logger.setLevel(logging.INFO)
    file = RotatingFileHandler(path, maxBytes=10_000_000, backupCount=5, encoding="utf-8")
    handlers: list[logging.Handler] = [file, logging.StreamHandler(sys.stderr)] if echo else [file]
    for handler in handlers:
        handler.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%Y-%m-%dT%H:%M:%S%z"))
        logger.addHandler(handler)
    try:
        yield
    finally:
        for handler in handlers:
            logger.removeHandler(handler)
        with suppress(OSError):  # the disk may be full
            file.close()
