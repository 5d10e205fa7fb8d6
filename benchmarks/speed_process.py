"""Wall time and peak memory of a whole process, from its start to its exit.

A child's peak starts at its parent's, so each command is launched by this file, run as a script.
"""

import json
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress
from pathlib import Path
from statistics import median
from typing import NamedTuple

LIMIT_SECONDS = 900


class CannotMeasureError(Exception):
    """The reason goes into the table, in place of a figure."""


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    peak_bytes: int
    """Of the command and its forks together, with the pages that they share counted once."""
    output: str = ""

    def __str__(self) -> str:
        return (
            f"{duration(self.seconds)} ({duration(self.cpu_seconds)} CPU), {size(self.peak_bytes)}"
        )


def duration(seconds: float) -> str:
    return f"{seconds:,.0f} s" if seconds >= 100 else f"{seconds:.3g} s"


def size(count: float) -> str:
    return f"{count / 1e9:.2f} GB" if count >= 1e9 else f"{count / 1e6:.3g} MB"


def measure(*command: object) -> Cost:
    words = list(map(str, command))
    with tempfile.NamedTemporaryFile("r") as figures:
        launch = [sys.executable, "-S", __file__, figures.name, *words]
        done = subprocess.run(launch, capture_output=True, text=True)
        if done.returncode:
            print(" ".join(words), done.stdout[-2000:], done.stderr[-2000:], file=sys.stderr)
            last_words = done.stderr.strip().splitlines() or [f"exit status {done.returncode}"]
            raise CannotMeasureError(f"failed: {last_words[-1][:200]}")
        return Cost(*json.load(figures), done.stdout)


def middle(costs: list[Cost]) -> Cost:
    """The median times and the highest peak."""
    seconds, cpu_seconds, peaks, outputs = zip(*costs, strict=True)
    return Cost(median(seconds), median(cpu_seconds), max(peaks), outputs[-1])


def _watch_memory(pid: int, peak: list[int]) -> None:
    while True:
        time.sleep(0.5)
        with suppress(OSError, IndexError):  # a process has ended, or this is not Linux
            forks = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
            pages = [Path(f"/proc/{one}/smaps_rollup").read_text() for one in (pid, *forks)]
            kilobytes = sum(int(text.split("Pss:")[1].split()[0]) for text in pages)
            peak[0] = max(peak[0], 1024 * kilobytes)


def _launch(figures: str, *command: str) -> None:
    start = time.perf_counter()
    child = subprocess.Popen(command, stdin=subprocess.DEVNULL)

    def give_up(*_: object) -> None:
        child.kill()
        sys.exit(f"stopped after {LIMIT_SECONDS} s")

    signal.signal(signal.SIGALRM, give_up)
    signal.alarm(LIMIT_SECONDS)
    together = [0]
    threading.Thread(target=_watch_memory, args=(child.pid, together), daemon=True).start()
    _, status, usage = os.wait4(child.pid, 0)
    seconds = time.perf_counter() - start
    peak = max(usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024), together[0])
    Path(figures).write_text(json.dumps([seconds, usage.ru_utime + usage.ru_stime, peak]))
    sys.exit(os.waitstatus_to_exitcode(status))


if __name__ == "__main__":
    _launch(*sys.argv[1:])
