"""How long each page of both consoles takes with 200 sites and 100 runs, and beside a large check.

    python benchmarks/console.py [--sites N] [--runs N] [--rows N]

Both consoles are real processes, and serve. A time is that of a whole call over loopback.
"""

import argparse
import re
import shutil
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

import httpx

from console_browser import ConsoleProcess
from console_study import STUDY, study_tables
from consortium import HOST, Consortium, free_port
from fedgrove import proposing
from fedgrove_client.guard.ledger import DEFAULT_COHORT
from fedgrove_client.service import approving
from fedgrove_client.state.budget import set_cap
from fedgrove_client.state.directory import Secrets, SiteDirectory
from fedgrove_client.state.drafts import Drafts
from fedgrove_client.tables.mapping import SiteMapping
from fedgrove_server.state import runs
from fedgrove_server.state.directory import CoordinatorDirectory
from fedgrove_server.state.study_draft import StudyDraft
from fedgrove_shared.files import storage
from fedgrove_shared.privacy.budget import MAX_CAP
from fedgrove_shared.study_file import load_study
from fedgrove_shared.transport.fleet import Offers

REPEATS = 9
OPEN_RUNS = 10


def finished_run(folder):
    """Run one small study, whose records stand in for those of each finished run."""
    folder.mkdir()
    (folder / "model.toml").write_text(STUDY, encoding="utf-8")
    with Consortium(folder, study_tables()) as small:
        run = small.propose(load_study(folder / "model.toml"))
        small.finish_by_files(run, folder / "box")
        return run, SiteDirectory(folder / "east")


def build(folder, site_count, run_count):
    """Make a coordinator's folder and one site's. All runs have every site, and most are over."""
    example, example_site = finished_run(folder / "example")
    hub = CoordinatorDirectory.create(folder / "hub", [HOST], free_port())
    site = SiteDirectory.create(folder / "east", "east", hub.invite)
    others = [Secrets(name=f"site-{n:03}", seed=f"{n:064x}").public for n in range(1, site_count)]
    hub.admit([site.secrets.public, *others])
    StudyDraft(hub).replace(STUDY + "[privacy]\nepsilon = 0.3\n")
    first = proposing.draft(hub, StudyDraft(hub).study(), proposing.RunOptions())
    table = folder / "example" / "east.csv"
    review = approving.review(site, first, table, SiteMapping(), approving.Choices())
    offered = []
    for number in range(1, run_count + 1):
        proposal = first.model_copy(update={"run": f"chest-{number}"})
        stored = runs.StoredRun(hub, proposal.run)
        storage.save(stored.plan_file, proposal)
        if number > run_count - OPEN_RUNS:
            offered.append(proposal)
            for member in proposal.sites[1:]:
                stored.note_decision(member.name, "approved")
            continue
        shutil.copytree(example.results, stored.results)
        site.record(review.approval.model_copy(update={"proposal": proposal}))
        shutil.copytree(example_site.ledger_folder / example.name, site.ledger_folder / stored.name)
        shutil.copytree(example_site.results(example.name), site.results(stored.name))
    site.keep(Offers(plans=tuple(offered)))
    # The copied accounts are those of runs at the default ε, so the cap must make room.
    set_cap(site, DEFAULT_COHORT, MAX_CAP)
    Drafts(site).begin(offered[-1], table, SiteMapping())
    return offered[-1].run


class Pages:
    def __init__(self, address):
        self.address = address.removesuffix("/")
        headers = {"origin": self.address.rpartition("/")[0]}
        self.client = httpx.Client(
            headers=headers, trust_env=False, follow_redirects=True, timeout=None
        )

    def milliseconds(self, path):
        start = time.perf_counter()
        response = self.client.get(self.address + path)
        assert response.status_code == 200 and not response.history, path
        return 1000 * (time.perf_counter() - start)

    def begin(self, path, /, **fields):
        return self.client.post(self.address + path, data=fields)

    def post(self, path, /, **fields):
        response = self.begin(path, **fields)
        while "/working/" in response.url.path:
            time.sleep(0.2)
            response = self.client.get(response.url)
        assert "Not done" not in response.text, re.sub("<[^>]*>", "", response.text)

    def report(self, paths):
        for path in paths:
            first = self.milliseconds(path)
            later = [self.milliseconds(path) for _ in range(REPEATS)]
            print(f"  {path:36} {first:7.0f} {median(later):7.0f} {max(later):7.0f}")


def beside_a_large_check(pages, folder, run, rows):
    table = study_tables()["east"].sample(rows, replace=True, random_state=0)
    table.assign(id=range(rows)).to_csv(folder / "large.csv", index=False)
    pages.post(f"/runs/{run}/path", path=str(folder / "large.csv"))
    start = time.perf_counter()
    response = pages.begin(f"/runs/{run}/check")
    times = [pages.milliseconds("/")]
    while "/working/" in response.url.path:
        times.append(pages.milliseconds("/"))
        time.sleep(0.2)
        response = pages.client.get(response.url)
    assert "has no problems" in response.text
    print(
        f"Checking {rows:,} rows took {time.perf_counter() - start:.1f} s. Meanwhile the first "
        f"page took {median(times):.0f} ms, and at most {max(times):.0f} ms, in {len(times)} loads."
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sites", type=int, default=200)
    parser.add_argument("--runs", type=int, default=100)
    parser.add_argument("--rows", type=int, default=2_000_000)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        run = build(folder, options.sites, options.runs)
        print(f"{options.sites} sites and {options.runs} runs. Milliseconds: first, median, most")
        with ConsoleProcess("coordinator", folder / "hub") as hub:
            pages = Pages(hub.address())
            print("The coordinator")
            pages.report(["/", "/sites", "/study", "/propose", "/connection"])
            pages.post(
                "/propose",
                workflow="describe",
                sites=[*CoordinatorDirectory(folder / "hub").sites()],
            )
            pages.report(["/propose/cost", "/runs/chest-1", f"/runs/{run}", f"/runs/{run}/drop"])
            pages.report([f"/runs/{run}/exchange", "/runs/chest-1/results/report.html"])
            with ConsoleProcess("site", folder / "east") as site:
                pages = Pages(site.address())
                print("A site")
                pages.report(["/", "/peers", "/budget", "/sent", "/tables", "/connection"])
                pages.report(["/exchange"])
                pages.post(f"/runs/{run}/check")
                steps = ("", "/print", "/table", "/columns", "/codes", "/mapping", "/check")
                pages.report(f"/runs/{run}{step}" for step in steps)
                pages.report(f"/runs/chest-1{page}" for page in ("", "/terms", "/sent"))
                beside_a_large_check(pages, folder, run, options.rows)


if __name__ == "__main__":
    main()
