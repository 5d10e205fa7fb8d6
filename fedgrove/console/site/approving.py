"""Checking a table against a plan, and approving exactly what the check showed."""

from dataclasses import replace

from fedgrove.console.forms import Form, without_folder
from fedgrove.console.jobs import Done, begin_step, take_warnings
from fedgrove.console.pages import Elsewhere, Page, Routes
from fedgrove.console.site.console import Check, SiteConsole
from fedgrove.console.site.plans import agreement_of, tell_the_coordinator
from fedgrove_client.service import approving
from fedgrove_client.service.approving import Choices, ForbiddenCellsError
from fedgrove_client.service.table_text import reading_lines, repeats_lines
from fedgrove_client.state.drafts import Draft
from fedgrove_client.tables.attrition import attrition
from fedgrove_client.tables.mapping import SiteMapping
from fedgrove_client.tables.summary import summarise, value_phrases
from fedgrove_shared.errors import UserError

routes = Routes()


@routes.page("/runs/{run}/check")
def checked(site: SiteConsole, run: str) -> Page | Elsewhere:
    proposal = site.plan(run).proposal
    if (draft := site.drafts.find(proposal)) is None:
        return Elsewhere(f"/runs/{run}/table")
    check = _check_of(site, run, draft)
    facts = {"run": run, "draft": draft, "check": check, "choices": _choices(site, run, draft)}
    if check is None or check.review is None:
        refusal = check and check.refusal
        return Page(
            "site/problems.html",
            problems=getattr(refusal, "problems", ()),
            can_blank=isinstance(refusal, ForbiddenCellsError),
            **facts,
        )
    approval = check.review.approval
    return Page(
        "site/approve.html",
        review=check.review,
        reading=[*reading_lines(approval, check.review.rows)][1:],
        repeats=repeats_lines(check.review.repeats, approval.proposal.study.columns.group),
        value_phrases=value_phrases,
        **agreement_of(site, approval.proposal, approval.cohort),
        **facts,
    )


def _check_of(site: SiteConsole, run: str, draft: Draft) -> Check | None:
    """Give the run's check, unless it was of another plan, table or mapping than this draft's."""
    check = site.checks.get(run)
    return check if check and check.draft == draft else None


@routes.action("/runs/{run}/check", "Checking the table")
def check_with_options(site: SiteConsole, form: Form, run: str) -> Done:
    proposal = site.proposal(run)
    choices, mapping = _options(form, site.drafts.require(proposal).mapping)
    site.drafts.revise(proposal, mapping)
    return _check(site, run, choices)


def _options(form: Form, mapping: SiteMapping) -> tuple[Choices, SiteMapping]:
    choices = Choices(
        cohort=form.text("cohort") or None,
        model_only=form.is_ticked("model_only"),
        max_rows=form.whole_number("max_rows", "The limit on rows"),
    )
    if form.is_ticked("multiline_cells") != bool(mapping.multiline_cells):
        mapping = mapping.with_settings(multiline_cells=form.is_ticked("multiline_cells") or None)
    mapping = mapping.with_settings(
        blank_invalid=form.is_ticked("blank_invalid"),
        header_row=form.whole_number("header_row", "The header's row"),
        date_format=form.text("date_format") or None,
    )
    return choices, mapping


def check_again(site: SiteConsole, run: str) -> Done:
    """Check the table with the options that were last chosen for it."""
    draft = site.drafts.require(site.proposal(run))
    return _check(site, run, _choices(site, run, draft))


def _choices(site: SiteConsole, run: str, draft: Draft) -> Choices:
    if earlier := site.checks.get(run):
        return earlier.choices
    return approving.choices_as_before(site.shown, site.plan(run).proposal, draft)


def _check(site: SiteConsole, run: str, choices: Choices) -> Done:
    proposal = site.proposal(run)
    draft = site.drafts.require(proposal)
    check = Check(draft, choices)
    size = f"the {draft.survey.rows:,} rows of " if draft.survey else ""
    begin_step(f"Step 1 of 2, checking {size}{draft.table.name}")
    try:
        # Consent to exact sums is asked for with the yes, which is what needs it.
        consenting = replace(choices, allow_exact=True)
        check.review = approving.review(
            site.directory, proposal, draft.table, draft.mapping, consenting
        )
    except UserError as error:
        check.refusal = error.with_traceback(None)  # whose frames would keep the table in memory
    else:
        begin_step("Step 2 of 2, summarising each variable")
        check.variables = summarise(proposal.study, {site.name: check.review.rows})
        check.attrition = attrition(proposal.study, check.review.rows)
    check.warnings = [without_folder(line, draft.table.parent) for line in take_warnings()]
    site.checks[run] = check
    return Done(f"/runs/{run}/check")


@routes.action("/runs/{run}/approve", "Approving", back="/runs/{run}/check")
def approve(site: SiteConsole, form: Form, run: str) -> Done:
    check = _check_of(site, run, site.drafts.require(site.proposal(run)))
    if check is None or check.review is None or check.token != form.text("check"):
        raise UserError(
            "Nothing was approved, since that page showed an earlier check. This is the latest."
        )
    if _options(form, check.draft.mapping) != (check.choices, check.draft.mapping):
        check_with_options(site, form, run)
        raise UserError(
            "Nothing was approved yet, since you had changed an option. The table has now been "
            "checked with it. Read this page again before you approve."
        )
    begin_step("Keeping a private copy of the rows")
    approving.approve(
        site.directory,
        check.review,
        allow_exact=form.is_ticked("allow_exact"),
        accept_repeats=form.is_ticked("accept_repeats"),
    )
    site.checks.pop(run, None)
    site.drafts.close(run)
    tell_the_coordinator(site)
    return Done(f"/runs/{run}", f"You have approved {run}. It will use the rows that you checked.")
