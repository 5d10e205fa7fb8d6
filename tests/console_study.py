"""A coordinator and three sites go from empty folders to reports, with no command but consoles."""

from contextlib import ExitStack, contextmanager
from types import SimpleNamespace

from cohorts import small_table
from console_browser import PHONE, ConsoleProcess, Person
from consortium import HOST, free_port

SITES = ("east", "north", "south")
STUDY = """name = "chest"

[columns]
id = "id"

[features]
age = { type = "number", range = [0, 110], unit = "years" }
sex = { type = "category", levels = ["female", "male"] }
cough = { type = "binary" }
temperature = { type = "number", range = [30, 45], unit = "°C" }

[outcomes]
ill = { type = "binary" }

[model]
method = "logistic"
"""


def study_tables(sizes=(300, 260, 240)):
    """Give each site's table in the study's own headings, codes and units."""
    table = small_table(sizes)
    table["temperature"] = (table.pop("pulse").astype(float) / 20 + 33.5).round(1)
    columns = ["id", "age", "sex", "cough", "temperature", "ill"]
    return {
        name: rows[columns] for name, (_, rows) in zip(SITES, table.groupby("site"), strict=True)
    }


def in_local_terms(table):
    """Give the table as one hospital's own system exports it."""
    local = table.assign(
        sex=table["sex"].map({"female": "F", "male": "M"}),
        cough=table["cough"].map({"0": "1", "1": "2"}),
        temperature=(table["temperature"] * 1.8 + 32).round(2).fillna(999),
        ill=table["ill"].map({"0": "Negative", "1": "Positive"}),
    )
    headings = ["Patient No", "Age at visit", "Gender", "Cough", "Temp (F)", "Swab"]
    return local.set_axis(headings, axis="columns")


@contextmanager
def consoles(folder, browser, inspect):
    """Yield the people at four consoles, whose folders do not exist yet."""
    with ExitStack() as running:
        roles = {"hub": "coordinator", **dict.fromkeys(SITES, "site")}
        processes = {
            name: running.enter_context(ConsoleProcess(role, folder / name))
            for name, role in roles.items()
        }
        window = running.enter_context(
            browser.new_context(viewport={"width": PHONE, "height": 400}, reduced_motion="reduce")
        )
        people = {
            name: Person(window, process.address(), inspect, uses_tab=name in ("hub", "north"))
            for name, process in processes.items()
        }
        yield SimpleNamespace(**people, people=people, processes=processes, folder=folder)


def enrol(study):
    hub = study.hub
    hub.sees("Set up as the coordinator", "set-up")
    hub.types("This computer’s name", HOST)
    hub.types("Port", str(free_port()))
    hub.presses("Set up")
    hub.sees("No site has been admitted", "sites-empty")
    invitation = hub.downloads("Download the invitation", study.folder)
    ours = hub.reads("#own-fingerprint")
    hub.presses("Runs")
    hub.sees("Open to sites", "runs-empty")
    hub.presses("Invite and admit")

    study.fingerprints = {}
    for name in SITES:
        site = study.people[name]
        site.sees("Join a study", "join")
        site.chooses("The invitation", invitation)
        site.types("Your site’s name", name)
        site.presses("Join")
        site.sees("compare these two fingerprints", "joined")
        assert site.reads("#coordinator-fingerprint") == ours
        study.fingerprints[name] = site.reads("#own-fingerprint")
    # No one reloads a page: each site appears by itself.
    hub.sees(study.fingerprints[SITES[-1]])
    for name, fingerprint in study.fingerprints.items():
        hub.ticks(f"{name} {fingerprint}")
    hub.sees_title("Asking to be admitted")
    hub.sees("Asking to be admitted", "admitting")
    hub.presses("Admit the ticked sites")
    hub.sees("You have admitted east, north, south.", "admitted")


def propose(study):
    hub = study.hub
    file = study.folder / "study.toml"
    file.write_text(STUDY.replace('"binary" }', '"binery" }', 1), encoding="utf-8")
    hub.presses("Propose a study")
    hub.chooses("The study file", file)
    hub.presses("Load the study")
    hub.sees("[features] cough: type is 'binery'", "study-mistakes")
    hub.types("The study’s text", STUDY)
    hub.presses("Save, and check it")
    hub.sees("has no mistakes", "study")
    hub.presses("Choose the kind of run")
    hub.sees("Kind of run", "propose")
    hub.presses("See the cost")
    hub.sees("Within its cap", "cost")
    hub.presses("Propose chest-1")
    hub.sees("Yet to approve: east, north, south.", "run-proposed")


def choose_table(study, name, table):
    site = study.people[name]
    file = study.folder / f"{name}-patients.csv"
    table.to_csv(file, index=False)
    site.presses("Look for plans now")
    site.sees_title("A plan is waiting")
    site.sees("Needs your decision", "plan-waiting")
    site.presses("chest-1")
    site.sees("ε = 4 for each patient", "terms")
    site.presses("Choose your table")
    site.sees("Choose your table", "table")
    site.chooses("The table", file)
    site.presses("Read the table")


def approve_in_local_terms(study, table):
    """The operator accepts each suggestion, and answers only what nothing could suggest."""
    site = study.north
    choose_table(study, "north", in_local_terms(table))
    site.sees("Not found: choose", "columns")
    site.selects("ill", "Swab")
    site.presses("Save, and match the codes")
    site.sees("A conversion is suggested", "codes")
    site.selects("cough: 1", "no")
    site.selects("cough: 2", "yes")
    site.presses("Save, and check the table")
    site.sees("has no problems", "approve")
    site.presses("Approve chest-1")
    site.sees("You have approved chest-1", "run-approved")


def approve(study, name, table):
    site = study.people[name]
    choose_table(study, name, table)
    site.presses("Save, and match the codes")
    site.presses("Save, and check the table")
    site.presses("Approve chest-1")
    site.sees("You have approved chest-1")


def finish(study):
    study.hub.sees("Every site has approved.", "run-ready")
    study.hub.presses("Start the run")
    study.hub.sees("Open the report", "run-finished")
    for name in SITES:
        study.people[name].sees("Open your report", "site-finished")
