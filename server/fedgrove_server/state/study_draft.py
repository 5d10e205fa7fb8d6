"""The study that a coordinator has loaded into the console, and not yet proposed."""

from pathlib import Path

from fedgrove_server.state.directory import CoordinatorDirectory
from fedgrove_shared.errors import UserError
from fedgrove_shared.files import storage
from fedgrove_shared.study.definition import Study
from fedgrove_shared.study_file import load_study


class StudyDraft:
    """A text with mistakes is kept apart, so that it never replaces the last sound one."""

    def __init__(self, directory: CoordinatorDirectory) -> None:
        self.sound_file = directory.folder / "draft" / "study.toml"
        self._faulty_file = directory.folder / "draft" / "with-mistakes.toml"

    @property
    def latest_file(self) -> Path | None:
        return next((path for path in (self._faulty_file, self.sound_file) if path.exists()), None)

    def study(self) -> Study:
        """Return the latest study, or raise a `UserError` that lists its mistakes."""
        if (path := self.latest_file) is None:
            raise UserError("No study is loaded. Load its file first.")
        try:
            return load_study(path)
        except UserError as error:
            raise UserError(str(error).replace(str(path), "The study")) from None

    def replace(self, text: str) -> None:
        storage.write_atomically(self._faulty_file, text, private=True)
        try:
            load_study(self._faulty_file)
        except UserError:
            return
        storage.when_free(lambda: self._faulty_file.replace(self.sound_file))

    def revert(self) -> None:
        storage.remove(self._faulty_file)
