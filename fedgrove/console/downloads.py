"""The files that a console hands to the browser."""

from pathlib import Path

from starlette.exceptions import HTTPException
from starlette.responses import FileResponse, Response

from fedgrove_client.calculator.script import script_source

_REPORT_POLICY = (
    "default-src 'none'; style-src 'unsafe-inline'; img-src data:; form-action 'none'; "
    f"frame-ancestors 'none'; base-uri 'none'; {script_source()}"
)
"""A script here could act as the console's user, so only this release's calculator may run."""


def files_under(folder: Path) -> dict[str, Path]:
    """Give a folder's own files by their paths within it. A link that leads out is left out."""
    inside = folder.resolve()
    paths = (path for path in sorted(folder.rglob("[!.]*")) if path.is_file())
    return {
        path.relative_to(folder).as_posix(): path
        for path in paths
        if path.resolve().is_relative_to(inside)
    }


def file_under(folder: Path, name: str) -> Response:
    """The name is only looked up in a list, so no spelling of it can reach another file."""
    if (path := files_under(folder).get(name)) is None:
        raise HTTPException(404)
    if path.suffix == ".html":
        return FileResponse(path, headers={"content-security-policy": _REPORT_POLICY})
    return download(path)


def download(path: Path, name: str | None = None) -> Response:
    if not path.is_file():
        raise HTTPException(404)
    return FileResponse(path, filename=name or path.name, media_type="application/octet-stream")
