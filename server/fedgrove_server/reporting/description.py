"""The files that a `describe` run leaves."""

from pathlib import Path

from fedgrove_server.reporting.adequacy import parameters_of, people_needed, size_of
from fedgrove_server.reporting.participants import Count
from fedgrove_server.reporting.table1 import TABLE_FILE, headcount, missing_values, table_lines
from fedgrove_shared.files.spreadsheet import write_table
from fedgrove_shared.reporting.page import write_report
from fedgrove_shared.reporting.titles import title_of
from fedgrove_shared.stages.synopsis.coordinator import Described
from fedgrove_shared.synopsis.design import COLUMN_OUTCOMES
from fedgrove_shared.synopsis.stored import SYNOPSIS_FOLDER
from fedgrove_shared.synopsis.table import HEADCOUNT

CONFIDENTIAL = (
    "This synopsis holds exact sums, with no guarantee of privacy. Small counts can be read from "
    "it, so keep it as you would the records.\n"
)


def write_description_files(
    folder: Path, described: Described, *, simulated: bool
) -> dict[str, tuple[float, int]]:
    """Return, for each measure, the people who have it known and those that a model needs."""
    plan = described.plan
    study = plan.study
    if synopsis := described.synopsis:
        synopsis.save(folder / SYNOPSIS_FOLDER)
        if not plan.epsilon:
            (folder / SYNOPSIS_FOLDER / "CONFIDENTIAL.txt").write_text(CONFIDENTIAL, "utf-8")
    table, counts = described.table_and_sizes
    write_table(folder / TABLE_FILE, table_lines(table))
    needs = {}
    sizes = []
    for measure in (measure for measure in study.measures if measure.name in counts):
        known, events = counts[measure.name]
        needed = people_needed(study, measure, known, events)
        needs[measure.name] = known, needed
        count = Count.whole if plan.epsilon else Count.of
        seen = None if events is None else count(events)
        sizes.append(size_of(measure.title, count(known), seen, needed))
    everyone = table.overall[HEADCOUNT]
    write_report(
        folder,
        "fedgrove_server.reporting",
        "description.html",
        study,
        plan=plan,
        simulated=simulated,
        dropped=described.absent,
        flow_counts=described.flow,
        table_one=table,
        headcount=headcount(table),
        took_part=everyone and everyone.value,
        missing=missing_values(study, table),
        omitted=[title_of(study, name) for name in study.synopsis.omit],
        sizes=sizes,
        parameters=parameters_of(study),
        synopsis=synopsis,
        column_outcomes=COLUMN_OUTCOMES,
    )
    return needs
