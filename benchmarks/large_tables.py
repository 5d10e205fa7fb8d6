"""Write a synthetic study of 40 numbers and 5 outcomes, with a table of any length.

    python benchmarks/large_tables.py FOLDER ROWS SITES [csv|parquet]

With SITES = 1, one site holds ROWS and two more hold 5,000 each, since a study needs several.
"""

import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow
import pyarrow.csv
import pyarrow.parquet

from fedgrove_shared.study.definition import Study
from fedgrove_shared.study_file import study_text

NUMBERS, OUTCOMES, FACTORS = 40, 5, 3
SMALL_SITE, BATCH_ROWS = 5_000, 250_000
STUDY = Study.model_validate(
    {
        "name": "large",
        "columns": {"id": "id", "site": "site"},
        "features": {f"x{i}": {"type": "number", "range": [-8, 8]} for i in range(NUMBERS)},
        "outcomes": {f"y{i}": {"type": "binary"} for i in range(OUTCOMES)},
    }
)


def batches(rows: int, sites: int) -> Iterator[pyarrow.Table]:
    """Every row has its outcomes, which is the dearest case to fit."""
    world, people = np.random.default_rng(0), np.random.default_rng(1)
    effects, loadings = world.normal(0, 0.2, (NUMBERS, FACTORS)), world.normal(0, 0.6, (FACTORS, 5))
    levels = world.normal(0, 0.3, (sites + 2, OUTCOMES)) - np.linspace(0, 3, OUTCOMES)
    names = pyarrow.array([f"site-{site:03}" for site in range(sites + 2)])
    total = rows + 2 * SMALL_SITE * (sites == 1)
    for start in range(0, total, BATCH_ROWS):
        ids = np.arange(start, min(start + BATCH_ROWS, total))
        site = np.where(ids < rows, ids % sites, 1 + ids % 2)
        x = people.normal(size=(len(ids), NUMBERS)).round(3)
        factors = x @ effects
        factors[:, 0] += 0.3 * (x[:, 2] ** 2 - 1) + 0.5 * x[:, 0] * (x[:, 1] > 0.7)
        y = factors @ loadings + levels[site] + people.logistic(size=(len(ids), OUTCOMES)) > 0
        cells = [ids, names.take(site), *x.T, *y.T.astype(np.int8)]
        yield pyarrow.table(cells, ["id", "site", *STUDY.features, *STUDY.outcomes])


def main(folder: Path, rows: int, sites: int, suffix: str = "csv") -> None:
    folder.mkdir(exist_ok=True)
    (folder / "study.toml").write_text(study_text(STUDY))
    path, schema = folder / f"table.{suffix}", next(batches(1, 2)).schema
    plain = pyarrow.csv.WriteOptions(quoting_style="none")
    with (
        pyarrow.csv.CSVWriter(path, schema, write_options=plain)
        if suffix == "csv"
        else pyarrow.parquet.ParquetWriter(path, schema)
    ) as writer:
        for batch in batches(rows, sites):
            writer.write_table(batch)


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3]), *sys.argv[4:])
