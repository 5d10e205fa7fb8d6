"""Choosing the table for a plan, and deleting those that were uploaded."""

from pathlib import Path

from fedgrove.console.forms import Form, Upload, named_plainly, scratch_in
from fedgrove.console.jobs import Done, begin_step
from fedgrove.console.pages import Page, Routes
from fedgrove.console.site.console import SiteConsole
from fedgrove_client.state.directory import Approval
from fedgrove_client.state.drafts import require_table
from fedgrove_client.tables.dictionary import read_dictionary
from fedgrove_client.tables.mapping import SiteMapping, load_mapping, mapping_beside, mapping_path
from fedgrove_client.tables.matching.columns import matches_in, restricted_to
from fedgrove_shared.errors import UserError

QUERY_FILE = "query.sql"
_READING = "Reading the table"
_BACK = "/runs/{run}/table"

routes = Routes()


@routes.page("/runs/{run}/table")
def choosing(site: SiteConsole, run: str) -> Page:
    draft = site.drafts.find(site.plan(run).proposal)
    return Page("site/table.html", run=run, draft=draft, earlier=_earlier_tables(site))


def _earlier_tables(site: SiteConsole) -> list[Approval]:
    """Give the latest approval of each table that is still there, newest first."""
    latest = {approval.table: approval for approval in site.shown.approvals().values()}
    return [approval for table, approval in reversed(latest.items()) if table.is_file()]


@routes.action("/runs/{run}/upload", _READING, back=_BACK)
def upload(site: SiteConsole, form: Form, run: str) -> Done:
    table = form.required_uploads("table", "a table")[0]
    return _begin_with_upload(site, run, table, _mapping(site, form, _matches_so_far(site, run)))


@routes.action("/runs/{run}/query", "Running the query", back=_BACK)
def query(site: SiteConsole, form: Form, run: str) -> Done:
    mapping = _matches_so_far(site, run).with_settings(database=form.text("database"))
    return _begin_with_upload(site, run, Upload(QUERY_FILE, form.lines("query").encode()), mapping)


@routes.action("/runs/{run}/path", _READING, back=_BACK)
def by_path(site: SiteConsole, form: Form, run: str) -> Done:
    # Windows puts quotation marks round a path that is copied.
    table = Path(form.text("path").strip('"'))
    if not table.is_absolute():
        raise UserError("Give the table's whole path, from its drive or from the top folder.")
    require_table(table)
    has_mapping = mapping_path(table).exists()
    mapping = mapping_beside(table) if has_mapping else _matches_so_far(site, run)
    return _begin(site, run, table, mapping)


@routes.action("/runs/{run}/earlier", _READING, back=_BACK)
def as_before(site: SiteConsole, form: Form, run: str) -> Done:
    earlier = site.directory.approval(site.proposal(form.exact("earlier")).run)
    mapping = restricted_to(site.proposal(run).study, earlier.mapping)
    return _begin(site, run, earlier.table, mapping)


def _matches_so_far(site: SiteConsole, run: str) -> SiteMapping:
    """A table that is chosen again has usually only been corrected, so its matches still hold."""
    earlier = site.drafts.find(site.proposal(run)) or site.plans()[run].approval
    return matches_in(earlier.mapping) if earlier else SiteMapping()


def _mapping(site: SiteConsole, form: Form, mapping: SiteMapping) -> SiteMapping:
    """Give any mapping that came with an upload, or else this one, with the form's own settings."""
    with scratch_in(site.folder) as folder:
        dictionary = form.upload("dictionary")
        dictionary_file = dictionary.save_in(folder) if dictionary else None
        if given := form.upload("mapping"):
            mapping = load_mapping(given.save_in(folder))
        if dictionary_file:
            mapping = mapping.with_settings(dictionary=read_dictionary(dictionary_file))
    opening = {key: form.text(key) for key in ("encoding", "sheet") if form.text(key)}
    return mapping.with_settings(**opening)


def _begin_with_upload(site: SiteConsole, run: str, table: Upload, mapping: SiteMapping) -> Done:
    with site.drafts.new_upload() as folder, named_plainly(folder):
        return _begin(site, run, table.save_in(folder), mapping)


def _begin(site: SiteConsole, run: str, table: Path, mapping: SiteMapping) -> Done:
    begin_step(f"Looking at each column of {table.name}")
    site.drafts.begin(site.proposal(run), table, mapping)
    site.checks.pop(run, None)
    return Done(f"/runs/{run}/columns")


@routes.page("/tables")
def uploads(site: SiteConsole) -> Page:
    runs: dict[Path, list[str]] = {}
    for run, approval in site.shown.approvals().items():
        runs.setdefault(approval.table, []).append(run)
    return Page("site/tables.html", uploads=site.drafts.uploads(), runs=runs)


@routes.action("/tables/delete", "Deleting the table", back="/tables")
def delete(site: SiteConsole, form: Form) -> Done:
    table = site.drafts.delete_upload(form.exact("upload"))
    site.checks = {run: check for run, check in site.checks.items() if check.draft.table != table}
    return Done("/tables", f"The console's copy of {table.name} is deleted.")
