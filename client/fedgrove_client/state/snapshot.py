"""The rows as they were approved. A run reads nothing else, so no later edit can make it refuse.

The file is an archive with a member for each column, so it is never in memory all at once.
"""

import hashlib
import json
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from fedgrove_client.tables import spill
from fedgrove_client.tables.hashes import as_words
from fedgrove_client.tables.mapping import SiteMapping
from fedgrove_client.tables.rows import Rows
from fedgrove_shared.arrays import Floats
from fedgrove_shared.errors import UserError
from fedgrove_shared.files import storage


def save_snapshot(path: Path, rows: Rows) -> None:
    """Save the rows without their mapping, which the approval holds."""
    with (
        storage.atomic_file(path, private=True, durable=True) as file,
        zipfile.ZipFile(file, "w") as archive,
    ):
        for name, array in _members(rows):
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)


def _members(rows: Rows) -> Iterator[tuple[str, NDArray[Any]]]:
    yield "split_keys", rows.split_keys
    yield "exclusions", rows.exclusions
    yield "outside", np.array(rows.outside, np.int64)
    yield "keyed_by_values", np.array(rows.keyed_by_values)
    yield "widths", np.array([rows.values.shape[1], rows.outcomes.shape[1]])
    for name, block in (("values", rows.values), ("outcomes", rows.outcomes)):
        for place, column in enumerate(spill.columns(block)):
            yield f"{name} {place}", column
    for batch in spill.batches(len(rows)):
        yield (
            f"ids {batch.start}",
            np.frombuffer(json.dumps(rows.ids[batch].tolist()).encode(), "u1"),
        )


def load_snapshot(path: Path, mapping: SiteMapping) -> Rows:
    try:
        with path.open("rb") as file, np.load(file, allow_pickle=False) as archive:
            keys = archive["split_keys"]

            def block(name: str, width: int) -> Floats:
                columns = (archive[f"{name} {place}"] for place in range(width))
                return spill.stack(columns, len(keys), width)

            values, outcomes = map(block, ("values", "outcomes"), archive["widths"])
            texts = (archive[f"ids {batch.start}"] for batch in spill.batches(len(keys)))
            ids = spill.gather_text(
                pa.array(json.loads(text.tobytes()), pa.string()) for text in texts
            )
            exclusions = archive["exclusions"]
            outside = tuple(archive["outside"].tolist())
            return Rows(
                pd.array(ids, "str"),
                values,
                outcomes,
                keys,
                exclusions,
                mapping,
                outside,
                keyed_by_values=bool(archive["keyed_by_values"]),
            )
    except (OSError, ValueError, LookupError, TypeError, EOFError, zipfile.BadZipFile):
        raise UserError(
            f"{path}, the copy of the rows that was taken at approval, is missing or damaged. "
            "Approve the run again with the same table."
        ) from None


def digest_of(rows: Rows) -> str:
    """Give a digest of all that can reach a sum. The order of the rows is no part of that."""
    ordered = rows.by_person()
    digest = hashlib.sha256(ordered.split_keys.tobytes())
    digest.update(ordered.exclusions.astype(np.int64).tobytes())
    for block in (ordered.values, ordered.outcomes):
        for column in spill.columns(block):
            digest.update(as_words(column).tobytes())
    digest.update(np.array(rows.outside, np.int64).tobytes())
    return digest.hexdigest()
