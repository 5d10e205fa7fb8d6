"""The cap on ε that each site last announced. It informs a forecast, and enforces nothing."""

from contextlib import suppress
from pathlib import Path

from pydantic import Field

from fedgrove_shared.errors import UserError
from fedgrove_shared.files import storage
from fedgrove_shared.privacy.budget import MAX_CAP
from fedgrove_shared.protocol.enrolment import SiteKeys
from fedgrove_shared.schema import Schema


class _Announcement(Schema):
    cap: float = Field(ge=0, le=MAX_CAP)


class AnnouncedCaps:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def of(self, site: SiteKeys) -> float | None:
        """Return the site's cap, or None if it has announced none."""
        try:
            return storage.load(self._path(site), _Announcement).cap
        except UserError:  # only a copy, which the site's next call replaces
            return None

    def note(self, site: SiteKeys, announced: str) -> None:
        """Keep the cap from a site's call. Neither bad text nor a full disk may fail that call."""
        with suppress(ValueError, OSError):
            announcement = _Announcement(cap=float(announced))
            if announcement.cap != self.of(site):
                storage.save(self._path(site), announcement)

    def _path(self, site: SiteKeys) -> Path:
        return self._folder / f"{site.fingerprint}.json"
