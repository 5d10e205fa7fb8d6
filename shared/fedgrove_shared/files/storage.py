"""Files that carry a format version and appear whole or not at all."""

import errno
import getpass
import io
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
import zipfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from itertools import takewhile
from pathlib import Path
from typing import Any, BinaryIO, Final, TypeVar
from urllib.parse import quote

import numpy as np
from pydantic import ConfigDict, TypeAdapter

from fedgrove_shared.errors import UserError
from fedgrove_shared.schema import R, Schema

FORMAT_VERSION: Final = 3
"""Every earlier format can be read too."""
MAX_DOCUMENT_BYTES = 2**24
"""A plan, an invitation or a request to be admitted may be this large."""

T = TypeVar("T")
_JSON = TypeAdapter(dict[str, Any], config=ConfigDict(ser_json_inf_nan="constants"))
"""`json.dumps` is many times slower when it indents."""
_PAUSES = (0.01, 0.03, 0.1, 0.3, 1.0, 3.0)


def write_atomically(
    path: Path, content: bytes | str, *, private: bool = False, durable: bool = False
) -> None:
    with atomic_file(path, private=private, durable=durable) as file:
        file.write(content.encode() if isinstance(content, str) else content)


@contextmanager
def atomic_file(path: Path, *, private: bool = False, durable: bool = False) -> Iterator[BinaryIO]:
    """Yield a file that replaces `path` in one step, if the block succeeds.

    `private` is for its owner alone, and `durable` survives power loss.
    """
    made = [*takewhile(lambda folder: not folder.exists(), path.parents)]
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{os.urandom(6).hex()}.part")
    mode = 0o600 if private else 0o666
    try:
        with os.fdopen(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
            yield file
            if durable:
                file.flush()
                os.fsync(file.fileno())
        when_free(lambda: draft.replace(path))
    except OSError as error:
        if error.filename not in (None, str(draft)):  # it is about some file that the block read
            raise
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        with suppress(OSError):
            draft.unlink()
    if durable:
        for entry in (path, *made):
            sync_folder(entry.parent)


def sync_folder(folder: Path) -> None:
    """Make a folder's list of names survive power loss. Syncing a file does not do that."""
    # Windows cannot open a folder, and leaves its names to the journal of NTFS.
    if sys.platform != "win32":
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        except OSError as error:
            if error.errno not in (errno.EINVAL, errno.ENOTSUP):  # as on some network shares
                raise
        finally:
            os.close(descriptor)


def when_free(action: Callable[[], T]) -> T:
    """Windows denies a file for a moment while a reader or a virus scanner has it open."""
    for pause in _PAUSES if sys.platform == "win32" else ():
        with suppress(PermissionError):
            return action()
        time.sleep(pause)
    return action()


def remove(path: Path) -> None:
    when_free(lambda: path.unlink(missing_ok=True))


def make_private(folder: Path) -> None:
    """Keep other users out of a folder and all that it holds."""
    if sys.platform != "win32":
        folder.chmod(0o700)
        return
    # Modes mean nothing there. The two well-known ids are the system and the administrators.
    grants = [f"{who}:(OI)(CI)F" for who in (getpass.getuser(), "*S-1-5-18", "*S-1-5-32-544")]
    command = ["icacls", str(folder.absolute()), "/inheritance:r", "/grant:r", *grants]
    if subprocess.run(command, capture_output=True).returncode:
        raise UserError(f"Other users cannot be kept out of {folder}. Choose one on an NTFS disk.")


def write_json(
    path: Path, fields: Mapping[str, Any], *, private: bool = False, durable: bool = False
) -> None:
    text = _JSON.dump_json({"format": FORMAT_VERSION, **fields}, indent=1)
    write_atomically(path, text + b"\n", private=private, durable=durable)


def read_json(path: Path) -> dict[str, Any]:
    """Return the fields that `write_json` stored."""
    return read_versioned(path)[1]


def read_versioned(path: Path) -> tuple[int, dict[str, Any]]:
    """Return the file's format, and its fields."""
    try:
        fields: dict[str, Any] = json.loads(when_free(path.read_bytes))
        version = fields.pop("format")
    except OSError as error:
        raise UserError(f"{path}: {error.strerror}.") from None
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        raise UserError(f"{path} is damaged, or is not a file that fedgrove wrote.") from None
    if version not in range(1, FORMAT_VERSION + 1):
        raise UserError(
            f"{path} has format {version!a:.20}, and this fedgrove reads format {FORMAT_VERSION}. "
            "Upgrade fedgrove."
        )
    return version, fields


def save(path: Path, record: Schema, *, private: bool = False, durable: bool = False) -> None:
    """Store a record as JSON, with its arrays, if it has any, in an `.npz` file beside it."""
    packed = record.pack()
    if packed.arrays:
        arrays = io.BytesIO()
        np.savez(arrays, *packed.arrays)
        write_atomically(
            path.with_suffix(".npz"), arrays.getvalue(), private=private, durable=durable
        )
    write_json(path, json.loads(packed.fields), private=private, durable=durable)


def load(path: Path, schema_type: type[R]) -> R:
    return parsed(path, read_json(path), schema_type)


def load_received(path: Path, schema_type: type[R]) -> R:
    """Load a document from another party, which is small and has no arrays."""
    if path.is_file() and path.stat().st_size > MAX_DOCUMENT_BYTES:
        raise UserError(f"{path} is over {MAX_DOCUMENT_BYTES:,} bytes, so it is the wrong file.")
    return parsed(path, read_json(path), schema_type, with_arrays=False)


def parsed(
    path: Path, fields: Mapping[str, Any], schema_type: type[R], *, with_arrays: bool = True
) -> R:
    """Return the record whose fields were read from `path`."""
    arrays_file = path.with_suffix(".npz")
    arrays = []
    try:
        if with_arrays and arrays_file.exists():
            with np.load(arrays_file, allow_pickle=False) as archive:
                arrays = [archive[f"arr_{index}"] for index in range(len(archive))]
        return schema_type.model_validate_json(json.dumps(fields), context=arrays)
    except (ValueError, LookupError, EOFError, RecursionError, zipfile.BadZipFile):
        raise UserError(
            f"{path} is damaged or incomplete, or is not the kind of file needed here."
        ) from None


@contextmanager
def new_folder(path: Path, *, private: bool = False) -> Iterator[Path]:
    """Yield a scratch folder whose contents become `path` only if the block succeeds."""
    if path.exists() and (not path.is_dir() or any(path.iterdir())):
        raise UserError(
            f"{path} already exists. Remove it, or choose another place for the output."
        )
    target = path.resolve()
    nearest = next(folder for folder in (target, *target.parents) if folder.exists())
    scratch = Path(tempfile.mkdtemp(prefix=".fedgrove-", suffix=".part", dir=nearest))
    try:
        draft = scratch / "draft"
        draft.mkdir()
        if private:
            make_private(draft)
        yield draft
        if nearest == target:  # it may be the working directory or a mount point, so keep it
            if private:
                make_private(target)
            for entry in draft.iterdir():
                when_free(partial(entry.rename, target / entry.name))
        else:
            target.parent.mkdir(parents=True, exist_ok=True)
            when_free(partial(draft.rename, target))
        for folder in (target, *target.parents[: len(target.parts) - len(nearest.parts)]):
            sync_folder(folder)
    finally:
        shutil.rmtree(scratch)


def require_free(out: Path, inputs: Iterable[Path | None], overwrite: bool) -> None:
    if not out.exists():
        return
    if not out.is_file():
        raise UserError(f"{out} is not a plain file. Give --out the name of a file to write.")
    if any(path and path.exists() and out.samefile(path) for path in inputs):
        raise UserError(f"{out} is one of this command's inputs. Choose another file for --out.")
    if out.stat().st_size and not overwrite:
        raise UserError(f"{out} already exists. Choose another file, or add --overwrite.")


def path_name(text: str) -> str:
    """Return a user's text as one harmless, distinct file name: `../x` becomes `%2E.%2Fx`."""
    name = "".join(
        letter if letter.isprintable() and letter not in '/\\:*?"<>|%' else quote(letter, safe="")
        for letter in text
    )
    if sys.platform == "win32":
        # There a last dot or space is dropped, and names such as CON and NUL are devices.
        name = re.sub(
            r"[. ]$|^(?=(CON|PRN|AUX|NUL|COM\d|LPT\d) *(\.|$)).", _escaped, name, flags=re.I
        )
    return re.sub(r"^\.", _escaped, name)


def _escaped(letter: re.Match[str]) -> str:
    return f"%{ord(letter[0]):02X}"
