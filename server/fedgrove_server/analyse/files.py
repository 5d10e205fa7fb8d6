"""The files that an `analyse` run leaves."""

from collections.abc import Sequence
from pathlib import Path

from fedgrove_server.analyse import methods, sentences
from fedgrove_server.analyse.findings import Finding
from fedgrove_server.explore.exploration import (
    COEFFICIENTS_FILE,
    CURVES_FILE,
    EFFECTS_FILE,
    TESTS_FILE,
)
from fedgrove_server.explore.inference import Line
from fedgrove_server.reporting.table1 import TABLE_FILE, headcount, table_lines
from fedgrove_server.run_files import ProtocolSummary, RunRecord
from fedgrove_shared.files.spreadsheet import write_table
from fedgrove_shared.protocol.plan import Plan
from fedgrove_shared.reporting.page import write_report
from fedgrove_shared.stages.stage import Results
from fedgrove_shared.synopsis.stored import SYNOPSIS_FOLDER, unit_of
from fedgrove_shared.synopsis.table import HEADCOUNT, Table1
from fedgrove_shared.workflows.analyse import ANALYSED

ANALYSES_FILE = "analyses.csv"
COVARIANCE_FILE = "covariance.csv"
ARMS_FILE = "arms.csv"
SUBGROUPS_FILE = "subgroups.csv"
SITES_FILE = "site_effects.csv"
HETEROGENEITY_FILE = "heterogeneity.csv"


def write_analyses(
    folder: Path, plan: Plan, results: Results, record: RunRecord, simulated: bool
) -> RunRecord:
    analysed = results[ANALYSED]
    everyone = analysed.table.overall[HEADCOUNT]
    # An earlier synopsis's Table 1 does not count anyone whom the sites have gained since.
    table = None if plan.synopsis else analysed.table
    findings = [Finding(result, plan.study, table) for result in analysed.results]
    if analysed.synopsis:
        analysed.synopsis.save(folder / SYNOPSIS_FOLDER)
    write_table(folder / TABLE_FILE, table_lines(analysed.table))
    for name, lines in _tables(findings).items():
        if lines:
            write_table(folder / name, lines)
    write_report(
        folder,
        "fedgrove_server.analyse",
        "protocol.html",
        plan.study,
        others=("fedgrove_server.explore", "fedgrove_server.reporting"),
        plan=plan,
        record=record,
        simulated=simulated,
        analyses=findings,
        table_one=_without_places(analysed.table),
        headcount=headcount(analysed.table),
        took_part=everyone and everyone.value,
        flow_counts=analysed.flow,
        unit=unit_of(plan.study),
        sentences=sentences,
        methods=methods,
    )
    headlines = {finding.analysis.name: sentences.headline(finding) for finding in findings}
    return ProtocolSummary(**dict(record), findings=headlines)


def _without_places(table: Table1) -> Table1:
    """Return Table 1 without its columns for sites and environments, which can be very many."""
    places = ("site", "environment")
    groups = {heading: one for heading, one in table.groups.items() if heading not in places}
    return table._replace(groups=groups)


def _tables(findings: Sequence[Finding]) -> dict[str, list[Line]]:
    effects = [line for finding in findings for line in finding.effects]
    return {
        ANALYSES_FILE: [finding.summary for finding in findings],
        COEFFICIENTS_FILE: _with_every_ratio(findings),
        TESTS_FILE: [line for finding in findings for line in finding.tests],
        COVARIANCE_FILE: [line for finding in findings for line in finding.covariances],
        EFFECTS_FILE: [line for finding in findings for line in finding.contrasts],
        SUBGROUPS_FILE: [line for line in effects if line["reference"] and line["subgroup"]],
        ARMS_FILE: [line for line in effects if not line["reference"]],
        CURVES_FILE: [
            {"analysis": finding.analysis.name} | line
            for finding in findings
            for curve in finding.curves
            for line in curve.lines()
        ],
        SITES_FILE: [line for finding in findings for line in finding.sites],
        HETEROGENEITY_FILE: [line for finding in findings for line in finding.heterogeneity],
    }


def _with_every_ratio(findings: Sequence[Finding]) -> list[Line]:
    """Return all the coefficients, with a column for each kind of ratio before its interval."""
    ratios = [finding.model.ratio for finding in findings if finding.model.ratio]
    first = dict.fromkeys(("analysis", "task", "term", "coefficient", "standard_error", *ratios))
    return [first | line for finding in findings for line in finding.coefficients]
