"""The speed tables of every command and Python call, on a study with each type of outcome."""

import json
import sys
from argparse import Namespace
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

import pyarrow.csv
from speed_cohort import EFFECT, FORMULA, site_names, write_cohort, write_table
from speed_process import FEDGROVE, Cost, measure

SITES, EVENTS = 2, 2
WAITING = 3
"""The exit status of `coordinator exchange` while replies are due."""


def commands(scratch: Path, options: Namespace) -> Iterator[Sequence[str]]:
    """Each command that runs on one machine"""
    return _by_size(scratch, options, "Command", partial(_on_one_machine, only=options.only or ()))


def deployed(scratch: Path, options: Namespace) -> Iterator[Sequence[str]]:
    """The coordinator's commands and a site's, in a run by files"""
    return _by_size(scratch, options, "Command", _by_files)


def calls(scratch: Path, options: Namespace) -> Iterator[Sequence[str]]:
    """Each Python call, the first time that it is made"""
    return _by_size(scratch, options, "Call", _in_python)


def _by_size(
    scratch: Path, options: Namespace, heading: str, time: Callable[[Path, Path], dict[str, Cost]]
) -> Iterator[Sequence[str]]:
    sizes = options.rows or [100, 1_000_000]
    yield heading, *(f"{rows:,} rows" for rows in sizes)
    columns = [time(*write_cohort(scratch, SITES, rows, EVENTS, every_type=True)) for rows in sizes]
    for name in columns[0]:
        yield name, *(str(column.get(name, "")) for column in columns)


def _on_one_machine(study: Path, table: Path, only: Sequence[str]) -> dict[str, Cost]:
    """Time the commands that are named in `only`, or all, and those whose results they read."""
    lines = _command_lines(study, table)
    chosen = {name for name, words in lines.items() if not only or words[0] in only}
    inputs = [word for name in chosen for word in lines[name] if isinstance(word, Path)]
    for name, folder in {"`simulate`": "run", "`describe`": "described"}.items():
        if any(path.is_relative_to(study.parent / folder) for path in inputs):
            chosen.add(name)
    return {name: measure(*FEDGROVE, *words) for name, words in lines.items() if name in chosen}


def _command_lines(study: Path, table: Path) -> dict[str, list[object]]:
    out = study.parent
    alone = _as_one_site(table)
    synopsis = out / "described" / "coordinator" / "synopsis"
    shared = out / "run" / "coordinator" / "model"
    first_site = site_names(1)[0]
    own = out / "run" / "sites" / first_site
    rows = pyarrow.csv.read_csv(alone).num_rows
    two_models = "--method", "joint,target-only"
    return {
        "`--help`": ["--help"],
        "`init`": ["init", table, "--outcome", "event0"],
        "`check`": ["check", study, table],
        "`describe`": ["describe", study, table, "--out", out / "described"],
        "`explore`, Table 1": ["explore", synopsis, "--by", EFFECT, "--out", out / "table1"],
        "`explore`, a regression": [
            *("explore", synopsis, FORMULA),
            *("--effect", EFFECT, "--out", out / "explored"),
        ],
        "`synthesise`, as many rows": [
            *("synthesise", synopsis),
            *("--rows", rows, "--out", out / "made-up.csv"),
        ],
        "`forecast`, one rehearsal": ["forecast", synopsis, study, "--rehearsals", 1],
        "`analyse`": ["analyse", study, table, "--out", out / "analysed"],
        "`analyse --synopsis`": [
            *("analyse", study, table),
            *("--synopsis", synopsis, "--out", out / "reanalysed"),
        ],
        "`simulate`": ["simulate", study, table, "--out", out / "run"],
        "`validate`, the shared model": ["validate", shared, table, "--out", out / "shared"],
        "`validate`, a site's": ["validate", own, alone, "--out", out / "own"],
        "`predict`": ["predict", own, alone, "--out", out / "risks.csv"],
        "`explain`, one outcome": [
            *("explain", own, alone),
            *("--outcome", "event0", "--out", out / "why"),
        ],
        "`adapt`": ["adapt", shared, alone, "--out", out / "adapted"],
        "`export`, SQL": ["export", own, "--format", "sql", "--out", out / "risk.sql"],
        "`export`, PMML": ["export", own, "--format", "pmml", "--out", out / "model.pmml"],
        "`export`, HTML": ["export", own, "--format", "html", "--out", out / "calculator.html"],
        "`sent`": ["sent", out / "run"],
        "`compare`, two models on one split": [
            *("compare", study, table, *two_models),
            *("--splits", 1, "--out", out / "compared"),
        ],
        "`experiment few-labels`, `joint` at one site": [
            *("experiment", "few-labels", study, table, "--method", "joint"),
            *("--target", first_site, "--out", out / "few-labels"),
        ],
        "`experiment multi-task`, two models on one split": [
            *("experiment", "multi-task", study, table, *two_models),
            *("--seeds", 1, "--grid", "none", "--out", out / "multi-task"),
        ],
        "`demo`, on its own tables": ["demo", "--out", out / "demo"],
    }


def _by_files(study: Path, table: Path) -> dict[str, Cost]:
    """The first site holds the whole table, and the second 100 rows of it."""
    out, costs = study.parent, dict[str, list[Cost]]()
    hub, plan, box = out / "hub", out / "plan.json", ("--folder", out / "box")
    tables = zip(site_names(SITES), (_as_one_site(table), _as_one_site(table, 100)), strict=True)
    sites = {out / name: own for name, own in tables}
    first = next(iter(sites))

    def run(role: str, command: str, folder: Path, *words: object) -> Cost:
        cost = measure(*FEDGROVE, role, command, folder, *words, accepted=(0, WAITING))
        if folder in (hub, first):
            costs.setdefault(f"`{role} {command}`", []).append(cost)
        return cost

    run("coordinator", "init", hub, "--host", "127.0.0.1", "--port", 8443)
    for site in sites:
        run("site", "init", site, "--name", site.name, "--invite", hub / "invite.json")
    run("coordinator", "admit", hub, *(site / "request.json" for site in sites), "--yes")
    run("coordinator", "propose", hub, study, "--out", plan)
    run("site", "show", first, plan)
    for site, own in sites.items():
        run("site", "approve", site, plan, "--data", own, "--yes")
    going = True
    while going:
        going = run("coordinator", "exchange", hub, plan, *box).status == WAITING
        for site in sites:
            going &= not run("site", "exchange", site, *box).problem
    for command in ("status", "list"):
        run("coordinator", command, hub)
    for command in ("status", "budget"):
        run("site", command, first)
    name = json.loads(plan.read_text())["run"]
    run("site", "withdraw", first, name)
    run("coordinator", "propose", hub, study, "--out", later := out / "later.json")
    run("site", "decline", first, later)
    run("coordinator", "cancel", hub, later)
    run("coordinator", "renew", hub)
    run("site", "renew", first, "--invite", hub / "invite.json", "--yes")
    run("coordinator", "revoke", hub, first.name, "--yes")
    return {
        name + f", all {len(own)} times" * (len(own) > 1): Cost(
            sum(one.seconds for one in own), 0, problem=max(one.problem for one in own)
        )
        for name, own in costs.items()
    }


def _in_python(study: Path, table: Path) -> dict[str, Cost]:
    cost = measure(sys.executable, Path(__file__).with_name("speed_calls.py"), study, table)
    if cost.problem:
        return {"All": cost}
    return {f"`{name}`": Cost(seconds, 0) for name, seconds in json.loads(cost.output).items()}


def _as_one_site(table: Path, rows: int | None = None) -> Path:
    own = pyarrow.csv.read_csv(table).drop_columns("site")[:rows]
    return write_table(own, table.with_name(f"one-site-{rows or 'all'}.csv"))
