"""Every command in the guides, as written there but for the host, the port and the name."""

import contextlib
import re
import shutil
import subprocess
import sys

import httpx

from cohorts import small_study, small_table
from consortium import HOST, attempt, direct_environment, free_port, wait_until, write_study
from manual_pages import ROOT, commands


def name_of(words):
    depth = 3 if words[1:2] == ["standing"] else 2
    return " ".join(words[:depth] + [word for word in words if word == "--model-only"])


class Reader:
    """Follows these guides, in a folder for the coordinator and one for each site."""

    def __init__(self, folder, *guides, sites=("north", "south")):
        shown = [words for guide in guides for words in commands(ROOT / "docs/guides" / guide)]
        self.commands = {name_of(words): words for words in shown}
        assert len(self.commands) == len(shown), "one command is shown in two ways"
        self.done, self._port = set(), free_port()
        self.centre, *self.sites = (folder / name for name in ("centre", *sites))
        self.centre.mkdir()
        study = small_study().model_copy(update={"name": "flu", "environments": {}})
        write_study(study, self.centre / "study.toml")
        self.do("coordinator init")
        tables = small_table([150] * len(sites)).groupby("site")
        for site, (_, rows) in zip(self.sites, tables, strict=True):
            site.mkdir()
            rows.drop(columns="site").to_csv(site / "patients.csv", index=False)
            shutil.copy(self.centre / "hub" / "invite.json", site)

    def words(self, name, where):
        self.done.add(name)
        own = {"study.example.org": HOST, "8443": str(self._port), "north": where.name}
        own["2030-12-31"] = "2999-12-31"
        return [own.get(word, word) for word in self.commands[name]]

    def do(self, name, where=None, status=0):
        with contextlib.chdir(where := where or self.centre):
            outcome = attempt(*self.words(name, where), typed="y\n")
        assert outcome.status == status, outcome.text
        return outcome.text


def test_the_two_guides_take_a_study_from_nothing_to_results(tmp_path):
    reader = Reader(tmp_path, "site.md", "coordinator.md", sites=("north", "south", "east"))
    do, centre, (north, south, east) = reader.do, reader.centre, reader.sites

    def serve(name, where):
        command = [sys.executable, "-m", "fedgrove", *reader.words(name, where)]
        command += ["--no-browser"] if name.endswith("console") else []
        output = running.enter_context((where / "output").open("ab"))
        process = subprocess.Popen(
            command, cwd=where, env=direct_environment(), stdout=output, stderr=output
        )
        running.callback(process.wait)
        running.callback(process.terminate)
        return process

    def join(*sites):
        for site in sites:
            do("site join", site)
            servers.append(serve("site console" if site == east else "site serve", site))
        assert sites[-1].name in do("coordinator list")
        do("coordinator admit")

    def propose_and_approve():
        do("coordinator propose")
        for site in (north, south):
            assert "What will leave" in do("site show", site)
            do("site approve", site)

    with contextlib.ExitStack() as running:
        assert do("--version", north).startswith("fedgrove 0.")
        do("coordinator check")
        servers = [serve("coordinator serve", centre)]
        wait_until(lambda: b"Serving" in (centre / "output").read_bytes(), "the coordinator")
        serve("coordinator console", centre)
        join(north, south)
        reader.commands["site confirm"][-1] = re.search(r"\((.+?)\)", do("site status", south))[1]
        do("site confirm", north)
        propose_and_approve()
        do("site check", north)
        results = centre / do("coordinator run").split()[-1]
        assert {"model", "run.json", "report.html"} <= {path.name for path in results.iterdir()}
        assert "flu-1: finished" in do("coordinator status")
        results = north / do("site status", north).split()[-1]
        assert {"model", "predictions.csv", "sent.jsonl"} <= {p.name for p in results.iterdir()}
        assert "differentially private" in do("sent ward", north)
        do("site standing grant", north)
        assert "for plans like flu-1: in force" in do("site standing show", north)
        do("site standing end", north)

        # The console works beside the `serve` that was already running.
        address = wait_until(lambda: re.search(rb"(?m)^http\S+", (centre / "output").read_bytes()))
        with httpx.Client(trust_env=False, timeout=None) as browser:
            wait_until(lambda: "Open to sites" in browser.get(address[0].decode()).text)
            assert "2 of 2" in browser.get(address[0].decode()).text

        join(east)
        do("coordinator deliver")
        do("site approve --model-only", east)
        wait_until(lambda: any(east.glob("ward/runs/flu-1/**/predictions.csv")), "the late site")

        propose_and_approve()
        do("site decline", east)
        do("coordinator drop")
        do("coordinator cancel")
        do("site withdraw", north)
        assert "flu-1: ε = 4.00 spent" in do("site budget", north)
        assert "north answered FG101" in do("coordinator resume", status=1)
        do("coordinator renew")
        do("site renew", north)
        do("coordinator revoke")
        assert "south was revoked" in do("coordinator resume", status=1)
    assert reader.done == set(reader.commands)
    assert not any(b"Traceback" in path.read_bytes() for path in tmp_path.glob("*/output"))
    if sys.platform != "win32":  # where a process cannot be asked to end, only made to
        assert [process.returncode for process in servers[:2]] == [0, 0]


def test_the_offline_page_takes_a_study_through_a_round(tmp_path):
    reader = Reader(tmp_path, "offline.md")
    do, centre = reader.do, reader.centre
    for site in reader.sites:
        do("site init", site)
        shutil.copy(site / "ward" / "request.json", centre / f"{site.name}.json")
    do("coordinator admit")
    do("coordinator propose")
    do("coordinator exchange", status=3)
    for site in reader.sites:
        shutil.copy(centre / "plan.json", site)
        do("site approve", site)
        shutil.copytree(centre / "box", site / "box")
        do("site exchange", site)
        shutil.copytree(site / "box", centre / "box", dirs_exist_ok=True)
    assert "round 2 waits for north, south" in do("coordinator exchange", status=3)
    assert reader.done == set(reader.commands)
