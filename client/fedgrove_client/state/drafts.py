"""An approval in the making: the table that an operator has chosen for a plan, and its mapping.

Each step is stored as it is taken, so a closed page loses nothing. A draft allows nothing.
"""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path

from fedgrove_client.state.directory import SiteDirectory
from fedgrove_client.tables import spill
from fedgrove_client.tables.mapping import MAPPING_SUFFIX, SiteMapping, mapping_text
from fedgrove_client.tables.matching.survey import Survey, survey
from fedgrove_client.tables.readers.formats import OMOP_SUFFIX, READERS
from fedgrove_shared.errors import UserError
from fedgrove_shared.files import storage
from fedgrove_shared.protocol.enrolment import Proposal
from fedgrove_shared.schema import Schema
from fedgrove_shared.spelling import fold_name

_OPENING_KEYS = {"encoding", "sheet", "database", "decimal"}
"""If one of these keys of a mapping changes, the table must be surveyed again."""


class Draft(Schema):
    plan: str
    """This is the plan's fingerprint, since a coordinator could offer another under its name."""
    table: Path
    mapping: SiteMapping
    survey: Survey | None
    """An OMOP database has none, since the study itself defines its columns."""
    matched: dict[str, str]
    """By name, this is the heading whose codes and unit the operator has already answered for."""

    @property
    def is_matched_by_form(self) -> bool:
        """REDCap's dictionary and a study's `[omop]` already say what each column means."""
        return self.survey is not None and not self.mapping.is_for_redcap


class Drafts:
    def __init__(self, directory: SiteDirectory) -> None:
        self._directory = directory
        self._folder = directory.folder / "drafts"
        self._uploads = directory.folder.absolute() / "uploads"

    def find(self, proposal: Proposal) -> Draft | None:
        try:
            draft = storage.load(self._file(proposal.run), Draft)
        except UserError:  # there is none, or the table must be chosen again
            return None
        return draft if draft.plan == proposal.fingerprint else None

    def require(self, proposal: Proposal) -> Draft:
        if (draft := self.find(proposal)) is None:
            raise UserError(f"No table is chosen for {proposal.run}. Choose one first.")
        return draft

    def mapping_file(self, run: str) -> Path:
        """Give the draft's mapping as the ordinary file, which any command also takes."""
        return self._folder / f"{run}{MAPPING_SUFFIX}"

    def begin(self, proposal: Proposal, table: Path, mapping: SiteMapping) -> None:
        """Choose a table. If it cannot be read, any earlier choice stands."""
        require_table(table)
        draft = Draft(
            plan=proposal.fingerprint,
            table=table.absolute(),
            mapping=mapping,
            survey=self._survey(table, mapping),
            matched={},
        )
        self._save(proposal.run, draft)

    def revise(
        self, proposal: Proposal, mapping: SiteMapping, matched: dict[str, str] | None = None
    ) -> None:
        draft = self.require(proposal)
        earlier = draft.mapping
        if mapping.model_dump(include=_OPENING_KEYS) != earlier.model_dump(include=_OPENING_KEYS):
            draft = draft.model_copy(update={"survey": self._survey(draft.table, mapping)})
        if matched is None:
            # A name that leaves its column loses its codes and unit, and must be asked again.
            matched = {
                name: heading
                for name, heading in draft.matched.items()
                if fold_name(mapping.columns.get(name, name)) == fold_name(heading)
                and name not in mapping.not_collected
            }
        self._save(proposal.run, draft.model_copy(update={"mapping": mapping, "matched": matched}))

    def close(self, run: str) -> None:
        """Delete the cells that a draft quotes. Its mapping stays, for the operator to keep."""
        storage.remove(self._file(run))

    @contextmanager
    def new_upload(self) -> Iterator[Path]:
        """Yield a private folder for a table, which is kept only if the block succeeds."""
        self._uploads.mkdir(mode=0o700, exist_ok=True)
        folder = self._uploads / os.urandom(6).hex()
        folder.mkdir(mode=0o700)
        try:
            yield folder
        except BaseException:
            shutil.rmtree(folder)
            raise

    def uploads(self) -> dict[str, Path]:
        """Give each uploaded table, oldest first, under the name of its folder."""
        tables = [path for path in self._uploads.glob("*/*") if path.suffix.lower() in READERS]
        return {path.parent.name: path for path in sorted(tables, key=os.path.getmtime)}

    def copied_at(self, table: Path) -> datetime | None:
        """Say when a table was uploaded, if reading it again gives only the rows of that time."""
        is_live = table.suffix.lower() in (".sql", OMOP_SUFFIX)
        if is_live or table not in self.uploads().values():
            return None
        return datetime.fromtimestamp(table.stat().st_mtime, UTC)

    def delete_upload(self, name: str) -> Path:
        """Delete a table, and each draft that quotes it. An approved run has a copy of its own."""
        if (table := self.uploads().get(name)) is None:
            raise UserError("That table has already been deleted.")
        for path in self._folder.glob("*.json"):
            with suppress(UserError):
                if storage.load(path, Draft).table == table:
                    storage.remove(path)
        shutil.rmtree(table.parent)
        return table

    def _survey(self, table: Path, mapping: SiteMapping) -> Survey | None:
        if table.suffix.lower() == OMOP_SUFFIX:
            return None
        with spill.inside(self._directory.folder):
            return survey(table, mapping)

    def _save(self, run: str, draft: Draft) -> None:
        storage.write_atomically(self.mapping_file(run), mapping_text(draft.mapping), private=True)
        storage.save(self._file(run), draft, private=True)

    def _file(self, run: str) -> Path:
        return self._folder / f"{run}.json"


def require_table(path: Path) -> None:
    """Refuse any other kind of file. A survey shows cells, so it could otherwise show a key."""
    if not {path.suffix.lower(), path.resolve().suffix.lower()} <= READERS.keys():
        raise UserError(
            f"{path.name} is not a kind of table that fedgrove reads. Give a CSV, Excel (.xlsx), "
            "SPSS, Stata, SAS or Parquet file."
        )
    if not path.is_file():
        raise UserError(f"There is no file {path} on this computer.")
