"""What a person has typed into a page, and the files that came with it."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path, PureWindowsPath
from tempfile import TemporaryDirectory

from starlette.datastructures import FormData
from starlette.formparsers import FormParser, MultiPartException, MultiPartParser
from starlette.requests import Request

from fedgrove.console import guard
from fedgrove_shared.errors import UserError
from fedgrove_shared.files import storage

_MAX_FIELDS = 100_000
_MAX_NAME_BYTES = 200


@dataclass(frozen=True)
class Upload:
    name: str
    content: bytes

    def save_in(self, folder: Path) -> Path:
        """Write the file for its owner alone. Whatever its name, it lands in this folder."""
        name = storage.path_name(PureWindowsPath(self.name).name)
        if not 0 < len(name.encode()) <= _MAX_NAME_BYTES:
            raise UserError("That file's name is too long, or is no name. Rename the file.")
        storage.write_atomically(folder / name, self.content, private=True, durable=True)
        return folder / name


@dataclass(frozen=True)
class Form:
    fields: dict[str, list[str]] = field(default_factory=dict)
    files: dict[str, list[Upload]] = field(default_factory=dict)

    def exact(self, name: str) -> str:
        return self.fields.get(name, [""])[0]

    def text(self, name: str) -> str:
        return self.exact(name).strip()

    def lines(self, name: str) -> str:
        """Give a text area's text, without the carriage returns that a browser adds."""
        return self.exact(name).replace("\r\n", "\n")

    def all(self, name: str) -> list[str]:
        return self.fields.get(name, [])

    def is_ticked(self, name: str) -> bool:
        return name in self.fields

    def number(self, name: str, title: str) -> float:
        try:
            value = float(self.text(name))
        except ValueError:
            value = math.nan
        if not math.isfinite(value):
            raise UserError(f"{title} must be a number, such as 12 or 2.5.")
        return value

    def whole_number(self, name: str, title: str) -> int | None:
        """Give the number, or None if the field was left empty."""
        text = self.text(name)
        if text and not (text.isascii() and text.isdecimal() and len(text) < 16):
            raise UserError(f"{title} must be a whole number.")
        return int(text) if text else None

    def upload(self, name: str) -> Upload | None:
        return next(iter(self.files.get(name, ())), None)

    def required_uploads(self, name: str, title: str) -> list[Upload]:
        if name not in self.files:
            raise UserError(f"Choose {title} first.")
        return self.files[name]


class _InMemory(MultiPartParser):
    """No upload is spooled, since the system's temporary folder is not as private as the site's."""

    spool_max_size = guard.MAX_UPLOAD_BYTES


async def read_form(request: Request) -> Form:
    """Read a form. Its stated size is checked first, and the server reads no more than that."""
    length = request.headers.get("content-length", "")
    if not length.isdecimal() or "transfer-encoding" in request.headers:
        raise UserError("The browser did not say how large the form is, so it was not read.")
    if int(length) > guard.MAX_UPLOAD_BYTES:
        raise UserError(
            f"That is over the limit of {guard.MAX_UPLOAD_BYTES // 2**20} MB for an upload, so "
            "nothing was changed. A larger table can be read where it is: give its path."
        )
    form = Form()
    for name, value in (await _parsed(request)).multi_items():
        if isinstance(value, str):
            form.fields.setdefault(name, []).append(value)
        else:
            if value.filename:  # a field in which no file was chosen has no name
                form.files.setdefault(name, []).append(Upload(value.filename, await value.read()))
            await value.close()
    return form


async def _parsed(request: Request) -> FormData:
    limits = {"max_fields": _MAX_FIELDS, "max_part_size": storage.MAX_DOCUMENT_BYTES}
    try:
        if request.headers.get("content-type", "").startswith("multipart/form-data"):
            return await _InMemory(request.headers, request.stream(), **limits).parse()
        return await FormParser(request.headers, request.stream(), **limits).parse()
    except (MultiPartException, ValueError):
        raise UserError("The form could not be read, so nothing was changed.") from None


@contextmanager
def scratch_in(folder: Path | None) -> Iterator[Path]:
    """Yield a private folder for files that are needed only for a moment.

    Messages name those files as the person knows them, without the folder.
    """
    with TemporaryDirectory(prefix=".upload-", dir=folder) as scratch, named_plainly(Path(scratch)):
        yield Path(scratch)


@contextmanager
def named_plainly(folder: Path) -> Iterator[None]:
    try:
        yield
    except UserError as error:
        raise UserError(without_folder(str(error), folder)) from None


def without_folder(text: str, folder: Path) -> str:
    return text.replace(str(folder / "_").removesuffix("_"), "")
