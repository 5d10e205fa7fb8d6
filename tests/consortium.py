"""A coordinator and its sites as real processes, over TLS on the loopback address.

The deployment tests and benchmarks share it. Short commands run in this process, to save time.
"""

import os
import socket
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

import pandas as pd
from typer.testing import CliRunner

from fedgrove.cli import app
from fedgrove_client.guard.sent_log import SENT_FILE, read_sent
from fedgrove_client.tables.reader import read_sites
from fedgrove_server.state.directory import CoordinatorDirectory
from fedgrove_server.state.runs import find_run
from fedgrove_shared.errors import UserError
from fedgrove_shared.study_file import study_text
from fedgrove_simulation.simulate import simulate

HOST = "127.0.0.1"
COORDINATOR = "hub"
PATIENCE_SECONDS = 600
NO_REPORT = (
    "from fedgrove_client.report import folder\nfolder.write_site_report = lambda *_, **__: 0"
)
"""A prelude for a site whose report is not looked at. Its plots take most of a small run's time."""


class Outcome(NamedTuple):
    ok: bool
    text: str
    status: int


def attempt(*arguments, typed=None):
    result = CliRunner().invoke(app, list(map(str, arguments)), input=typed)
    if result.exception and not isinstance(result.exception, UserError | SystemExit):
        raise result.exception
    problem = str(result.exception) if isinstance(result.exception, UserError) else ""
    return Outcome(
        result.exit_code == 0, " ".join((result.output + problem).split()), result.exit_code
    )


def fedgrove(*arguments):
    outcome = attempt(*arguments)
    assert outcome.ok, outcome.text
    return outcome.text


def refused(*arguments, typed=None):
    outcome = attempt(*arguments, typed=typed)
    assert not outcome.ok, outcome.text
    return outcome.text


def free_port():
    with socket.create_server((HOST, 0)) as probe:
        return probe.getsockname()[1]


def wait_until(condition, what="a condition"):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"gave up waiting for {what}")
        time.sleep(0.03)
    return result


def direct_environment():
    """This process's environment with no proxy, and with its own Python first on the path."""
    kept = {name: value for name, value in os.environ.items() if "proxy" not in name.lower()}
    return kept | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{kept.get('PATH', '')}"}


def write_study(study, path):
    path.write_text(study_text(study), encoding="utf-8")
    return path


class Consortium:
    """`tables` gives each site's rows as a DataFrame."""

    def __init__(self, folder, tables, host=HOST, cap=None):
        self.folder, self.sites, self.port = folder, list(tables), free_port()
        self.hub, self.invite = folder / COORDINATOR, folder / COORDINATOR / "invite.json"
        self.processes, self.environments, self.preludes = {}, {}, {}
        self._plans, self.listen = 0, HOST
        fedgrove("coordinator", "init", self.hub, "--host", host, "--port", self.port)
        for name, table in tables.items():
            table.to_csv(self.table(name), index=False)
            directory = self.enrol(name)
            if cap:
                fedgrove("site", "budget", directory, "--cap", cap)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill(*self.processes)

    def enrol(self, name, admit=True):
        directory = self.folder / name
        fedgrove("site", "init", directory, "--name", name, "--invite", self.invite)
        if admit:
            fedgrove("coordinator", "admit", self.hub, directory / "request.json", "--yes")
        return directory

    def table(self, name):
        return self.folder / f"{name}.csv"

    def start(self, *names):
        for name in names or (COORDINATOR, *self.sites):
            program = f"{self.preludes.get(name, '')}\nfrom fedgrove.cli import main\nmain()"
            role = "coordinator" if name == COORDINATOR else "site"
            listen = ["--listen", self.listen] if name == COORDINATOR else []
            with (self.folder / f"{name}.out").open("ab") as output:
                self.processes[name] = subprocess.Popen(
                    [sys.executable, "-c", program, role, "serve", self.folder / name, *listen],
                    stdout=output,
                    stderr=output,
                    env=direct_environment() | self.environments.get(name, {}),
                )
        return self

    def kill(self, *names):
        doomed = [self.processes.pop(name) for name in names]
        for process in doomed:
            process.kill()
        for process in doomed:
            process.wait()

    def output(self, name):
        return (self.folder / f"{name}.out").read_text(encoding="utf-8")

    def status(self):
        return fedgrove("coordinator", "status", self.hub)

    def wait_for_status(self, text):
        wait_until(lambda: text in self.status(), f"the status to say {text!r}")

    def wait_for_sites(self):
        self.wait_for_status(f": {len(self.sites)} of ")

    def propose(self, study, approving=None, options=()):
        """A run of the study, approved by these sites or by all."""
        self._plans += 1
        file = write_study(study, self.folder / "study.toml")
        plan = self.folder / f"plan-{self._plans}.json"
        chosen = [word for name in self.sites for word in ("--site", name)]
        fedgrove("coordinator", "propose", self.hub, file, "--out", plan, *chosen, *options)
        run = find_run(CoordinatorDirectory(self.hub), plan)
        for name in self.sites if approving is None else approving:
            self.approve(name, run)
        return run

    def approve(self, name, run):
        directory, table = self.folder / name, self.table(name)
        consent = ["--yes"] if run.proposal.plan.epsilon else ["--yes", "--allow-exact"]
        return fedgrove("site", "approve", directory, run.plan_file, "--data", table, *consent)

    def begin(self, run):
        fedgrove("coordinator", "run", self.hub, run.plan_file, "--detach")

    def finish(self, run):
        self.begin(run)
        wait_until(lambda: run.state != "running", f"the end of {run.name}")
        assert run.state == "finished", run.progress.problem
        return run

    def exchange(self, name, run, box):
        """`exchange` as the coordinator, or as a site."""
        if name == COORDINATOR:
            return attempt("coordinator", "exchange", self.hub, run.plan_file, "--folder", box)
        return attempt("site", "exchange", self.folder / name, "--folder", box)

    def finish_by_files(self, run, box, offline=None):
        """Carry the box to these sites, or to all, until the run ends. Return how many times."""
        trips, status = 0, 3
        while status == 3:
            ok, text, status = self.exchange(COORDINATOR, run, box)
            assert status in (0, 3), text
            trips += 1
            for name in offline or self.sites:
                ok, text, _ = self.exchange(name, run, box)
                assert ok, text
        return trips

    def results(self, name, run):
        return self.folder / name / "runs" / run.name / "sites" / name

    def sent(self, name, run):
        path = self.results(name, run) / SENT_FILE
        return read_sent(path) if path.exists() else []

    def predictions(self, run):
        return {
            name: (self.results(name, run) / "predictions.csv").read_bytes() for name in self.sites
        }


def interrupt(consortium, relay, run, fault, *, round_number, answered):
    """Start or resume a run, and strike in that round. Return how many rounds had finished.

    The relay carries the first site. `answered` waits until its reply is on the way. The fault is
    "cut", or the names of the processes to kill; those are started again.
    """
    site, finished = consortium.sites[0], []

    def strike():
        if answered:
            due = any(line.round == round_number for line in consortium.sent(site, run))
        else:
            due = len(run.checkpoints) >= round_number - 1 and run.state == "running"
        if due and not finished:
            done = len(run.checkpoints)
            if fault != "cut":
                consortium.kill(*fault)
            relay.cut()
            finished.append(done)

    relay.before_passing = strike
    consortium.begin(run)
    wait_until(lambda: finished, f"round {round_number}")
    if fault != "cut":
        consortium.start(*fault)
    return finished[0]


def rounds_redone(consortium, run, interrupted):
    """The rounds that some site answered twice, other than those that a fault cut short."""
    redone = set()
    for name in consortium.sites:
        answers = [line for line in consortium.sent(name, run) if not line.refusal]
        first = [line.round for line in answers if not line.repeat]
        assert first == list(range(1, len(run.checkpoints) + 1))
        redone |= {line.round for line in answers if line.repeat}
    return redone - set(interrupted)


def deployed_and_simulated(consortium, run, table):
    """The predictions of a run and of its simulation, once they are seen to have the same files."""
    study, out = run.proposal.study, consortium.folder / "simulated"
    simulate(study, read_sites(table, study), out)
    pairs = [(consortium.results(name, run), out / "sites" / name) for name in consortium.sites]
    for folders in [*pairs, (run.results, out / "coordinator")]:
        ours, theirs = ({path.relative_to(own) for path in own.rglob("*")} for own in folders)
        assert ours == theirs
    return [
        pd.concat(pd.read_csv(folder / "predictions.csv", index_col=0) for folder in folders)
        for folders in zip(*pairs, strict=True)
    ]
