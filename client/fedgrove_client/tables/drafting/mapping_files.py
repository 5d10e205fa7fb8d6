"""The mappings that a draft needs beside its tables."""

from collections.abc import Iterator
from pathlib import Path

import tomlkit

from fedgrove_client.tables.drafting.draft import Draft
from fedgrove_client.tables.findings import quoted, some
from fedgrove_client.tables.mapping import load_mapping, mapping_path


def write_mappings(draft: Draft, given: Path | None) -> Iterator[str]:
    """Write each that is needed and is not there, and say so. An existing one is never changed."""
    if not draft.codes:
        return
    text = tomlkit.dumps({"codes": draft.codes})
    readings = " and ".join(
        f"{_in_words(numbers)} in {name!r}" for name, numbers in draft.codes.items()
    )
    for path in [given] if given else map(mapping_path, draft.tables):
        try:
            with path.open("x", encoding="utf-8") as file:
                file.write(text)
        except FileExistsError:
            if not _has_codes(path, draft):
                yield f"To read {readings}, add this to {path}:\n\n{text}"
        except OSError as error:
            yield f"{path}: {error.strerror}. To read {readings}, use this mapping:\n\n{text}"
        else:
            yield f"Wrote {path}, which reads {readings}."


def _in_words(numbers: dict[str, str]) -> str:
    return some([f"{quoted(cell)} as {number}" for cell, number in numbers.items()], 3)


def _has_codes(path: Path, draft: Draft) -> bool:
    codes = load_mapping(path).codes
    return all(cells.keys() <= codes.get(name, {}).keys() for name, cells in draft.codes.items())
