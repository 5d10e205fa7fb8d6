"""The forms that write a mapping: first the columns, and then their codes and units."""

from dataclasses import dataclass, field

from starlette.responses import Response

from fedgrove.console.downloads import download
from fedgrove.console.forms import Form, Upload, scratch_in
from fedgrove.console.jobs import Done
from fedgrove.console.pages import Elsewhere, Page, Routes
from fedgrove.console.site import approving
from fedgrove.console.site.console import SiteConsole
from fedgrove_client.state.drafts import Draft
from fedgrove_client.tables.mapping import (
    Conversion,
    SiteMapping,
    load_mapping,
    mapping_path,
    mapping_text,
)
from fedgrove_client.tables.matching.codes import CodeMatch, Meaning, match_codes, with_codes
from fedgrove_client.tables.matching.columns import match_columns, settled_columns, with_columns
from fedgrove_client.tables.matching.measures import UNIT_CHANGES, MeasureMatch, match_measure
from fedgrove_client.tables.matching.survey import SurveyedColumn
from fedgrove_shared.errors import UserError
from fedgrove_shared.study.definition import Study
from fedgrove_shared.variables import Date, Declared, Number

_NOT_COLLECTED = "none"
_OWN_UNIT = "own"

routes = Routes()


@routes.page("/runs/{run}/columns")
def columns(site: SiteConsole, run: str) -> Page | Elsewhere:
    proposal = site.plan(run).proposal
    if (draft := site.drafts.find(proposal)) is None:
        return Elsewhere(f"/runs/{run}/table")
    if not draft.is_matched_by_form:
        return Elsewhere(f"/runs/{run}/check")
    assert draft.survey
    matches = match_columns(proposal.study, draft.survey, draft.mapping)
    return Page("site/columns.html", run=run, study=proposal.study, draft=draft, matches=matches)


@routes.action("/runs/{run}/columns", "Saving the columns")
def save_columns(site: SiteConsole, form: Form, run: str) -> Done:
    proposal = site.proposal(run)
    draft = _draft_shown(site, form, run)
    assert draft.survey
    choices: dict[str, str | None] = {_NOT_COLLECTED: None}
    choices |= {str(at): column.heading for at, column in enumerate(draft.survey.columns)}
    matches = match_columns(proposal.study, draft.survey, draft.mapping)
    answers = {match.name: form.text(f"column-{at}") for at, match in enumerate(matches)}
    headings = {name: choices[answer] for name, answer in answers.items() if answer in choices}
    site.drafts.revise(proposal, with_columns(draft.mapping, headings))
    return Done(f"/runs/{run}/codes")


@dataclass
class _Question:
    """This is what the second form asks of one column."""

    name: str
    variable: Declared | Date
    column: SurveyedColumn
    codes: list[CodeMatch] = field(default_factory=list)
    measure: MeasureMatch | None = None


def _questions(study: Study, draft: Draft) -> list[_Question]:
    assert draft.survey
    questions = []
    for name, column in settled_columns(study, draft.survey, draft.mapping).items():
        if (variable := study.variables.get(name)) is None:
            continue
        question = _Question(name, variable, column)
        suggest = draft.matched.get(name) != column.heading
        if isinstance(variable, Number):
            question.measure = match_measure(
                study, name, variable, column, draft.mapping, suggest=suggest
            )
        elif not isinstance(variable, Date) and column.lists_every_cell:
            question.codes = match_codes(study, name, column, draft.mapping, suggest=suggest)
        questions.append(question)
    return questions


@routes.page("/runs/{run}/codes")
def codes(site: SiteConsole, run: str) -> Page | Elsewhere:
    proposal = site.plan(run).proposal
    draft = site.drafts.find(proposal)
    if draft is None or not draft.is_matched_by_form:
        return Elsewhere(f"/runs/{run}/columns")
    questions = _questions(proposal.study, draft)
    return Page("site/codes.html", run=run, draft=draft, questions=questions, changes=UNIT_CHANGES)


@routes.action("/runs/{run}/codes", "Checking the table")
def save_codes(site: SiteConsole, form: Form, run: str) -> Done:
    proposal = site.proposal(run)
    draft = _draft_shown(site, form, run)
    mapping = draft.mapping
    questions = _questions(proposal.study, draft)
    for position, question in enumerate(questions):
        mapping = _answered(proposal.study, mapping, question, form, str(position))
    matched = {question.name: question.column.heading for question in questions}
    site.drafts.revise(proposal, mapping, matched)
    return approving.check_again(site, run)


def _answered(
    study: Study, mapping: SiteMapping, question: _Question, form: Form, key: str
) -> SiteMapping:
    name = question.name
    if question.codes:
        levels = getattr(question.variable, "levels", ())
        choices: dict[str, Meaning] = {str(position): position for position in range(len(levels))}
        choices["blank"] = "blank"
        meanings = {
            match.cell: choices.get(form.text(f"code-{key}-{position}"), "unknown")
            for position, match in enumerate(question.codes)
        }
        return with_codes(study, name, question.column, mapping, meanings)
    if f"missing-{key}" not in form.fields:
        return mapping
    missing = tuple(filter(None, map(str.strip, form.text(f"missing-{key}").split(";"))))
    entries = {"missing": missing, "conventions": form.text(f"convention-{key}")}
    conversion = _conversion(form, key, name, mapping.units.get(name))
    return mapping.with_entries(name, units=conversion, **entries)


def _conversion(form: Form, key: str, name: str, earlier: Conversion | None) -> Conversion | None:
    choice = form.text(f"unit-{key}")
    if choice == _OWN_UNIT:
        return _own_conversion(form, key, name)
    fields = (f"{side}-{key}-{at}" for side in ("ours", "theirs") for at in (0, 1))
    typed = [form.text(field) for field in fields]
    shown = [f"{value:.15g}" for value in (*earlier.site, *earlier.study)] if earlier else []
    if any(typed) and typed != shown:
        raise UserError(
            f"Nothing was saved. To use the values that you gave for {name}, choose “Another "
            "conversion” as its unit. Otherwise, clear them."
        )
    return {str(at): change.conversion for at, change in enumerate(UNIT_CHANGES)}.get(choice)


def _own_conversion(form: Form, key: str, name: str) -> Conversion:
    title = f"Each of the four values that convert {name}"
    ours = form.number(f"ours-{key}-0", title), form.number(f"ours-{key}-1", title)
    theirs = form.number(f"theirs-{key}-0", title), form.number(f"theirs-{key}-1", title)
    try:
        return Conversion(site=ours, study=theirs)
    except ValueError:
        raise UserError(f"To convert {name}, give two different values in each unit.") from None


def _draft_shown(site: SiteConsole, form: Form, run: str) -> Draft:
    """A form names its columns by position, so it fits only the draft for which it was made."""
    draft = site.drafts.require(site.proposal(run))
    if form.text("draft") != draft.digest():
        raise UserError(
            "The table or its mapping has changed since this page was opened, perhaps in another "
            "tab. Nothing was saved. This is how it stands now."
        )
    return draft


@routes.page("/runs/{run}/mapping")
def editing(site: SiteConsole, run: str) -> Page | Elsewhere:
    if (draft := site.drafts.find(site.plan(run).proposal)) is None:
        return Elsewhere(f"/runs/{run}/table")
    return Page("site/mapping.html", run=run, text=mapping_text(draft.mapping))


@routes.action("/runs/{run}/mapping", "Checking the table")
def save_mapping(site: SiteConsole, form: Form, run: str) -> Done:
    with scratch_in(site.folder) as folder:
        mapping = load_mapping(Upload("The mapping", form.lines("text").encode()).save_in(folder))
    site.drafts.revise(site.proposal(run), mapping)
    return approving.check_again(site, run)


@routes.page("/runs/{run}/mapping.toml")
def mapping_file(site: SiteConsole, run: str) -> Response:
    status = site.plan(run)
    chosen = site.drafts.find(status.proposal) or status.approval
    name = mapping_path(chosen.table).name if chosen else None
    return download(site.drafts.mapping_file(run), name)
