"""A consortium whose processes are forked from one that has done the imports, and sweeps on it."""

import multiprocessing
import os
import sys
import time

from consortium import COORDINATOR, Consortium, direct_environment, fedgrove, wait_until

_CONTEXT = multiprocessing.get_context("spawn" if sys.platform == "win32" else "forkserver")
_CONTEXT.set_forkserver_preload(
    [
        "forked",
        "fedgrove_client.service.daemon",
        "fedgrove_server.service.daemon",
        "fedgrove_shared.methods.joint.coordinator",
        "fedgrove_shared.methods.joint.site",
        "opendp.measurements",
    ]
)


def _serve(folder, is_hub, environment, output):
    from fedgrove_client.report import folder as results
    from fedgrove_client.service import daemon as site
    from fedgrove_client.state.directory import SiteDirectory
    from fedgrove_server.service import daemon as hub
    from fedgrove_server.state.directory import CoordinatorDirectory

    os.environ.clear()
    os.environ.update(environment)
    os.dup2(os.open(output, os.O_WRONLY | os.O_CREAT | os.O_APPEND), 2)
    results.write_site_report = lambda *_, **__: None  # its plots would take most of the time
    if is_hub:
        hub.serve(CoordinatorDirectory(folder))
    else:
        site.serve(SiteDirectory(folder))


class _Process(_CONTEXT.Process):
    def wait(self):
        self.join()


class ForkedConsortium(Consortium):
    def start(self, *names):
        for name in names or (COORDINATOR, *self.sites):
            environment = direct_environment() | self.environments.get(name, {})
            given = (
                self.folder / name,
                name == COORDINATOR,
                environment,
                self.folder / f"{name}.out",
            )
            self.processes[name] = _Process(target=_serve, args=given, daemon=True)
            self.processes[name].start()
        return self


def lose_sites(consortium, run, moments):
    """Kill each site so many seconds into its round, and drop it once the run waits for it.

    `moments` gives (round, seconds) by site. Return the sites that died before the run ended.
    """
    due, dead, dropped = dict(moments), set(), set()

    def step():
        for site, (number, seconds) in list(due.items()):
            checkpoints = run.checkpoints
            if checkpoints.has_begun(number) and (
                time.time() >= checkpoints.beginning(number).time + seconds
                or checkpoints.has_begun(number + 1)
            ):
                consortium.kill(site)
                dead.add(site)
                del due[site]
        for site in dead.intersection(run.progress.lost) - dropped:
            fedgrove("coordinator", "drop", consortium.hub, run.name, site)
            dropped.add(site)
        return run.state != "running"

    consortium.begin(run)
    wait_until(step, f"the end of {run.name}")
    assert run.state == "finished", run.progress.problem
    return sorted(dead)


def paid_once(consortium, run):
    """Whether every repeat had the first reply's bytes, and no round lists its sums twice."""
    for site in consortium.sites:
        lines = [line for line in consortium.sent(site, run) if not line.refusal]
        for number in {line.round for line in lines}:
            same = [line for line in lines if line.round == number]
            if len({line.reply_sha256 for line in same}) > 1 or any(one.sums for one in same[1:]):
                return False
    return True
