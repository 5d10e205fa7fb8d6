"""What approval tells an operator about the table: how it was read, and what is made public."""

from collections.abc import Iterator, Sequence

from fedgrove_client.state.directory import Approval
from fedgrove_client.tables.attrition import attrition
from fedgrove_client.tables.rows import Rows
from fedgrove_client.tables.summary import attrition_lines, summarise, summary_lines
from fedgrove_shared.service.text import Line, paragraphs

_EXAMPLES = {
    "decimal point": "1,234 is over a thousand, and 1.234 is not",
    "decimal comma": "1.234 is over a thousand, and 1,234 is not",
    "day first": "01/02/2024 is 1 February",
    "month first": "01/02/2024 is 2 January",
}


def table_text(approval: Approval, rows: Rows) -> str:
    study = approval.proposal.study
    site = approval.table.name
    sections = (
        "\n".join(summary_lines(summarise(study, {site: rows}))),
        "\n".join(attrition_lines({site: attrition(study, rows)})),
        paragraphs([reading_lines(approval, rows)]),
    )
    return "\n\n".join(sections)


def reading_lines(approval: Approval, rows: Rows) -> Iterator[Line]:
    mapping = approval.mapping
    yield 0, f"{approval.table} matches: {len(rows)} rows, {rows.labelled} with an outcome."
    for name, convention in mapping.conventions.items():
        yield 1, f"{name} is read with the {convention}: {_EXAMPLES[convention]}."
    if mapping.date_format:
        yield 1, f"Other dates in text are read as {mapping.date_format}."
    if mapping.decimal == ",":
        yield 1, "Where a number leaves it in doubt, the decimal mark is a comma."
    else:
        yield 1, "Unless it says otherwise here, 1.234 has a decimal point."
    if mapping.multiline_cells:
        yield 1, "All the lines between a cell's quotation marks are taken as that one cell."
    if mapping.blank_invalid:
        yield 1, "A cell that the study does not allow is taken as blank."
    if approval.row_limit:
        yield (
            1,
            f"Replies take as long as for {approval.row_limit:,} rows, so the coordinator can "
            "estimate that limit. To choose it, use --max-rows.",
        )


def repeats_text(evidence: Sequence[str], group: str | None) -> str:
    return paragraphs([repeats_lines(evidence, group)])


def repeats_lines(evidence: Sequence[str], group: str | None) -> list[Line]:
    unit = f"one {group}" if group else "one row"
    return [
        (0, "WARNING: some people seem to be in the table more than once"),
        *((1, sign) for sign in evidence),
        (
            1,
            f"This plan protects {unit} at a time, so such a person has a far larger ε. Ask for a "
            "plan whose `group` is the column that names the person, or keep one row for each.",
        ),
    ]
