"""Reading a site's table."""

from pathlib import Path

import numpy as np
import pandas as pd

from fedgrove_client.rows import Rows, hash_numbers, hash_text
from fedgrove_shared.records import Floats
from fedgrove_shared.study import Binary, Category, Number, Ordinal, Study


def read_rows(path: Path, study: Study) -> Rows:
    return parse_rows(_read(path), study)


def read_sites(path: Path, study: Study) -> dict[str, Rows]:
    frame = _read(path)
    rows, sites = parse_rows(frame, study), frame[study.columns.site]
    return {str(name): rows.take(where) for name, where in sites.groupby(sites).indices.items()}


def parse_rows(frame: pd.DataFrame, study: Study) -> Rows:
    values = np.column_stack([_parse(frame[n], study.features[n]) for n in study.feature_names])
    outcomes = np.column_stack([_parse(frame[n], kind) for n, kind in study.outcomes.items()])
    ids = frame[study.columns.id] if study.columns.id else (frame.index + 1).astype(str)
    key = study.columns.group or study.columns.id
    keys = hash_text(frame[key].to_numpy()) if key else hash_numbers(values)
    return Rows(ids.to_numpy(object), values, outcomes, keys)


def _read(path: Path) -> pd.DataFrame:
    return pd.read_csv(path, dtype=str, keep_default_na=False, na_values=[""])


def _parse(column: pd.Series, kind: Number | Binary | Category | Ordinal) -> Floats:
    column = column.mask(column.isin(kind.missing))
    if isinstance(kind, Number):
        return pd.to_numeric(column).to_numpy(float)
    levels = {"0": 0, "1": 1, "N": 0, "Y": 1} | {name: i for i, name in enumerate(kind.levels)}
    return column.str.removesuffix(".0").map(levels).to_numpy(float)
