"""What a console was told about serving, which `serve` takes as options."""

from pathlib import Path
from typing import Self

from fedgrove_shared.files import storage
from fedgrove_shared.schema import Schema

_SETTINGS_FILE = "console.json"


class Settings(Schema):
    by_files: bool = False
    """Every message is carried as a file, so the console does not serve."""
    listen: str | None = None
    """A coordinator listens here, if not where the sites dial."""

    @classmethod
    def of(cls, folder: Path) -> Self:
        path = folder / _SETTINGS_FILE
        return storage.load(path, cls) if path.exists() else cls()

    def save(self, folder: Path) -> None:
        storage.save(folder / _SETTINGS_FILE, self, durable=True)
