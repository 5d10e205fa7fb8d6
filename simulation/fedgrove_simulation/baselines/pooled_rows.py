"""Every site's rows as one matrix, which only a simulation can have."""

import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from fedgrove_client.tables.rows import Rows
from fedgrove_shared.arrays import Floats, Ints
from fedgrove_shared.features.design import design_encoder
from fedgrove_shared.features.encoder import Encoder
from fedgrove_shared.features.scaling import scaled_columns
from fedgrove_shared.stages.describe.coordinator import describe
from fedgrove_shared.stages.site_data import label_weights
from fedgrove_shared.study.definition import Privacy, Study
from fedgrove_simulation.simulate import convene


@dataclass(frozen=True)
class Pool:
    """Site after site, each in its own order."""

    names: tuple[str, ...]
    site: Ints
    """This is each row's position in `names`."""
    rows: Rows
    labels: Floats
    """This is rows × tasks, with NaN where not known."""
    sizes: Floats
    """This is rows × tasks: the trials or the exposure that each label is over."""
    x: Floats
    """This is rows × columns, centred and scaled."""
    variables: Ints
    """This is each column's position in `Study.feature_names`."""

    def by_site(self, array: Floats) -> dict[str, Floats]:
        return {name: array[self.site == position] for position, name in enumerate(self.names)}


def concatenate(sites: Mapping[str, Rows]) -> tuple[Rows, Ints]:
    """All rows, and the position of each one's site."""
    parts = list(sites.values())
    arrays = (
        (part.ids, part.values, part.outcomes, part.split_keys, part.exclusions) for part in parts
    )
    ids, values, outcomes, keys, exclusions = map(np.concatenate, zip(*arrays, strict=True))
    rows = Rows(ids, values, outcomes, keys, exclusions)
    return rows, np.repeat(np.arange(len(parts)), [len(part) for part in parts])


def people_of(study: Study, rows: Rows, site: Ints) -> Ints:
    """A number for each row's person. Someone at two sites is two people, as they are in a run."""
    if not study.columns.group:
        return np.arange(len(rows))
    return np.unique(site * len(rows) + rows.persons(study), return_inverse=True)[1]


def exact_encoder(study: Study, sites: Mapping[str, Rows], curves: int = 0) -> Encoder:
    """The columns that a method would get from exact counts."""
    exact = study.with_method("joint").model_copy(update={"privacy": Privacy(noise=False)})
    with tempfile.TemporaryDirectory() as scratch:
        return design_encoder(study, describe(convene(exact, sites, Path(scratch))), curves=curves)


def pool(study: Study, sites: Mapping[str, Rows]) -> Pool:
    (rows, site) = concatenate(sites)
    encoder = exact_encoder(study, sites)
    x = encoder.encode(rows.values) * scaled_columns(encoder).scales
    labels = study.labels(rows.outcomes)
    sizes = label_weights(study, rows.outcomes, people_of(study, rows, site), np.ones(len(rows)))
    sizes = np.broadcast_to(sizes, labels.shape)
    return Pool(tuple(sites), site, rows, labels, sizes, x, encoder.variables)
