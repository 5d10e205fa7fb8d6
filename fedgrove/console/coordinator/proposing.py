"""Loading a study, seeing what a run of it would cost, and proposing it."""

from starlette.responses import Response

from fedgrove import proposing
from fedgrove.console.coordinator.console import CoordinatorConsole, Preview
from fedgrove.console.downloads import download
from fedgrove.console.forms import Form
from fedgrove.console.jobs import Done, begin_step
from fedgrove.console.pages import Elsewhere, Page, Routes
from fedgrove_server.aggregation.forecast import noise_lines
from fedgrove_server.service.explorations import synopsis_of
from fedgrove_server.service.spending import UNKNOWN, forecast_spending, refusal_warnings
from fedgrove_server.state import runs
from fedgrove_server.state.study_draft import StudyDraft
from fedgrove_shared.duration import parse_duration
from fedgrove_shared.errors import UserError
from fedgrove_shared.files.storage import MAX_DOCUMENT_BYTES
from fedgrove_shared.synopsis.stored import load_synopsis
from fedgrove_shared.workflows import WORKFLOWS

routes = Routes()


@routes.page("/study")
def study(hub: CoordinatorConsole) -> Page:
    draft = StudyDraft(hub.shown)
    text = draft.latest_file.read_text(encoding="utf-8") if draft.latest_file else ""
    facts = {"text": text, "can_revert": draft.sound_file.exists()}
    try:
        return Page("coordinator/study.html", study=draft.study(), mistakes="", **facts)
    except UserError as error:
        return Page("coordinator/study.html", study=None, mistakes=str(error), **facts)


@routes.page("/study.toml")
def study_file(hub: CoordinatorConsole) -> Response:
    return download(StudyDraft(hub.shown).sound_file)


@routes.action("/study/load", "Reading the study", back="/study")
def load(hub: CoordinatorConsole, form: Form) -> Done:
    upload = form.required_uploads("study", "the study's file")[0]
    if len(upload.content) > MAX_DOCUMENT_BYTES:
        raise UserError(f"{upload.name} is too large to be a study, so it is the wrong file.")
    try:
        text = upload.content.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise UserError(
            f"{upload.name} is not UTF-8 text. Give the study's .toml file, saved as UTF-8."
        ) from None
    StudyDraft(hub.directory).replace(text)
    return Done("/study")


@routes.action("/study", "Checking the study")
def edit(hub: CoordinatorConsole, form: Form) -> Done:
    StudyDraft(hub.directory).replace(form.lines("text"))
    return Done("/study")


@routes.action("/study/revert", "Going back", back="/study")
def revert(hub: CoordinatorConsole, form: Form) -> Done:
    StudyDraft(hub.directory).revert()
    return Done("/study")


@routes.page("/propose")
def choosing(hub: CoordinatorConsole) -> Page | Elsewhere:
    try:
        loaded = StudyDraft(hub.shown).study()
    except UserError:
        return Elsewhere("/study")
    finished = [run for run in hub.shown.runs() if run.state == "finished"]
    return Page(
        "coordinator/propose.html",
        study=loaded,
        sites=[*hub.shown.sites()],
        models=[run.name for run in finished if run.proposal.workflow == "train"],
        synopses=[
            run.name for run in finished if synopsis_of(run) and run.proposal.study.privacy.noise
        ],
        earlier=hub.preview.form if hub.preview else None,
    )


@routes.action("/propose", "Working out the cost")
def preview(hub: CoordinatorConsole, form: Form) -> Done:
    directory = hub.directory
    options = _options(hub, form)
    proposal = proposing.draft(directory, StudyDraft(directory).study(), options)
    spending = forecast_spending(directory, proposal.sites, proposal.plan.epsilon, hub.shown.runs())
    remarks = [*refusal_warnings(spending), *proposing.remarks(proposal)]
    widenings = []
    if options.synopsis:
        from fedgrove_simulation import protocol_forecast  # which is slow to load

        begin_step("Rehearsing the analyses on the synopsis")
        by_analysis = protocol_forecast.widenings(proposal.plan, options.synopsis)
        widenings = [*protocol_forecast.widening_lines(by_analysis)]
        shortfalls = protocol_forecast.shortfalls(proposal.plan, by_analysis)
        remarks += [f"Warning: {shortfall}" for shortfall in shortfalls]
    noise = [*noise_lines(proposal.plan)]
    hub.preview = Preview(proposal, form, noise, spending, remarks, options.synopsis, widenings)
    return Done("/propose/cost")


def _options(hub: CoordinatorConsole, form: Form) -> proposing.RunOptions:
    if (workflow := WORKFLOWS.get(form.text("workflow"))) is None:
        raise UserError("Choose a kind of run.")
    if not form.all("sites"):
        raise UserError("Tick the sites that take part. A study needs at least two.")
    is_validation = workflow.name == "validate"
    earlier = form.text("synopsis")
    if earlier and workflow.name != "analyse":
        raise UserError("Only the analyses start from a synopsis. Choose them, or no synopsis.")
    return proposing.RunOptions(
        synopsis=load_synopsis(hub.run(earlier).results) if earlier else None,
        workflow=workflow.name,
        sites=form.all("sites"),
        quorum=form.whole_number("quorum", "The quorum"),
        deadline=parse_duration(form.text("deadline")) if form.text("deadline") else None,
        model=hub.run(form.text("model")).results if is_validation else None,
        against=(form.text("against") or None) if is_validation else None,
    )


@routes.page("/propose/cost")
def cost(hub: CoordinatorConsole) -> Page | Elsewhere:
    if hub.preview is None:
        return Elsewhere("/propose")
    return Page("coordinator/cost.html", preview=hub.preview, unknown=UNKNOWN)


@routes.action("/propose/cost", "Proposing")
def propose(hub: CoordinatorConsole, form: Form) -> Done:
    shown = hub.preview
    if shown is None or shown.token != form.text("token"):
        raise UserError("Nothing was proposed, since that page showed an earlier plan.")
    run = runs.submit(hub.directory, shown.proposal, shown.synopsis)
    hub.preview = None
    if run.name != shown.proposal.run:
        return Done(f"/runs/{run.name}", f"{run.name} is the same plan, and is still open.")
    return Done(f"/runs/{run.name}", f"You have proposed {run.name}. Connected sites fetch it.")
