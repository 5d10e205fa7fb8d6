"""What the rows of the speed table share: their inputs, and runs that several of them quote."""

import json
import sys
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from typing import Any, Literal, NamedTuple

from peers.environment import python_of
from speed_cohort import STUDY_FILE, TABLE_FILE, write_cohort
from speed_process import CannotMeasureError, Cost, measure, middle

FEDGROVE = (sys.executable, "-m", "fedgrove")


class Target(NamedTuple):
    words: str
    figure: float
    sense: Literal["under", "at most", "at least"]
    bound: float
    ratio: str = ""
    """In words, where the figure is itself a ratio."""

    @classmethod
    def faster(cls, ours: float, theirs: float, times: int) -> "Target":
        ratio = theirs / ours
        return cls(f"{times} times faster", ratio, "at least", times, f"{ratio:,.1f} times faster")

    @classmethod
    def multiple(cls, ours: float, theirs: float, most: int, what: str) -> "Target":
        ratio, words = ours / theirs, f"times the {what}"
        return cls(f"at most {most} {words}", ratio, "at most", most, f"{ratio:.2f} {words}")

    @property
    def met(self) -> bool:
        if self.figure == self.bound:
            return self.sense != "under"
        return (self.figure > self.bound) == (self.sense == "at least")


class Line(NamedTuple):
    work: str
    figure: str
    against: str = ""
    target: Target | None = None
    fault: str = ""
    """Why the figure does not count, however good it is."""


class Run(NamedTuple):
    cost: Cost
    folder: Path

    @property
    def summary(self) -> dict[str, Any]:
        return json.loads((self.folder / "coordinator" / "run.json").read_text())

    @property
    def fault(self) -> str:
        return "" if self.summary["converged"] else "did not converge"


@dataclass
class Bench:
    scratch: Path
    shared: Path | None
    peers: Path | None
    scale: float
    repeats: int
    splits: int
    _runs: dict[tuple, Run | CannotMeasureError] = field(default_factory=dict)
    _numbers: count = field(default_factory=count)

    def scaled(self, full: int, least: int) -> int:
        return max(least, round(full * self.scale))

    def new_path(self, suffix: str = "") -> Path:
        return self.scratch / f"out-{next(self._numbers)}{suffix}"

    def real(self, name: str) -> Path:
        if self.shared is None:
            raise CannotMeasureError("give --shared, or set FEDGROVE_SHARED")
        return self.shared.absolute() / name

    def peer_python(self) -> Path:
        if self.peers is None or not python_of(self.peers).exists():
            raise CannotMeasureError("give --peers, with --install-peers the first time")
        return python_of(self.peers)

    def cohort(self, sites: int, rows: int) -> tuple[Path, Path]:
        """A synthetic study file and its table."""
        folder = self.scratch / f"cohort-{sites}-{rows}"
        if not folder.exists():
            write_cohort(folder, sites, rows)
        return folder / STUDY_FILE, folder / TABLE_FILE

    def simulate(self, study: Path, table: Path, *flags: str, repeats: int = 1) -> Run:
        """A run is made once, whether it works or fails, however many rows ask for it."""
        key = study, table, flags
        if key not in self._runs:
            outs = [self.new_path() for _ in range(repeats)]
            command = (*FEDGROVE, "simulate", study, table, *flags, "--out")
            try:
                self._runs[key] = Run(middle([measure(*command, out) for out in outs]), outs[0])
            except CannotMeasureError as error:
                self._runs[key] = error
        if isinstance(run := self._runs[key], CannotMeasureError):
            raise run
        return run
