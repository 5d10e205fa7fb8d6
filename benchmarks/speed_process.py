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
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

FEDGROVE = (sys.executable, "-m", "fedgrove")
LIMIT_SECONDS = 900
CPU_TIME = os.environ.get("FEDGROVE_CLOCK") == "cpu"


class Cost(NamedTuple):
    seconds: float
    peak_bytes: int
    """Of the command and its workers together, with the pages that they share counted once."""
    status: int = 0
    output: str = ""
    problem: str = ""

    def __str__(self) -> str:
        return self.problem or duration(self.seconds)

    @property
    def with_memory(self) -> str:
        return self.problem or f"{self}, {self.peak_bytes / 1e9:.2f} GB"

    def over(self, other: "Cost") -> str:
        return "" if self.problem or other.problem else f"{self.seconds / other.seconds:.1f}"


def duration(seconds: float) -> str:
    return f"{seconds:,.{(seconds < 1) + (seconds < 100)}f} s"


def measure(*command: object, accepted: tuple[int, ...] = (0,)) -> Cost:
    with tempfile.NamedTemporaryFile("r") as figures:
        launch = [sys.executable, "-S", __file__, figures.name, *map(str, command)]
        done = subprocess.run(launch, capture_output=True, text=True)
        if done.returncode in accepted:
            return Cost(*json.load(figures), done.returncode, done.stdout)
    last_words = done.stderr.strip().splitlines() or [f"exit status {done.returncode}"]
    return Cost(0, 0, done.returncode, problem=f"failed: {last_words[-1][:200]}")


def middle(costs: Sequence[Cost]) -> Cost:
    """The run with the median time, unless one failed."""
    return next((cost for cost in costs if cost.problem), sorted(costs)[len(costs) // 2])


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
    seconds = usage.ru_utime + usage.ru_stime if CPU_TIME else time.perf_counter() - start
    peak = max(usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024), together[0])
    Path(figures).write_text(json.dumps([seconds, peak]))
    sys.exit(os.waitstatus_to_exitcode(status))


if __name__ == "__main__":
    _launch(*sys.argv[1:])
