"""How a serving site's line to its coordinator stands, kept on disk for the console to show."""

from contextlib import suppress
from typing import Literal, Self

from fedgrove_client.state.directory import SiteDirectory
from fedgrove_shared.errors import UserError
from fedgrove_shared.files import storage
from fedgrove_shared.schema import Schema

_CONTACT_FILE = "contact.json"


class Contact(Schema):
    state: Literal["dialling", "connected", "not admitted", "lost", "revoked"] = "dialling"
    cause: str = ""
    """This says why the site is not connected, and who must do what."""

    @classmethod
    def last_written(cls, directory: SiteDirectory) -> Self:
        try:
            return storage.load(directory.folder / _CONTACT_FILE, cls)
        except UserError:  # the site has never served
            return cls()

    def save(self, directory: SiteDirectory) -> None:
        with suppress(OSError):  # a full disk is no reason to stop answering
            storage.save(directory.folder / _CONTACT_FILE, self)
