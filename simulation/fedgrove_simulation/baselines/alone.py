"""Each site alone."""

from collections.abc import Mapping

from fedgrove_client.tables.parallel import in_order
from fedgrove_client.tables.rows import Rows
from fedgrove_shared.arrays import Floats
from fedgrove_shared.stages.leaf import ALONE_CURVES, fit_alone
from fedgrove_shared.study.definition import Study
from fedgrove_simulation.baselines.pooled_rows import exact_encoder


def target_only(study: Study, sites: Mapping[str, Rows], seed: int) -> dict[str, Floats]:
    """The model with which a site's report compares the federated one."""
    encoder = exact_encoder(study, sites, ALONE_CURVES)

    def means(rows: Rows) -> Floats:
        alone = fit_alone(encoder, rows.for_methods(study, None).labelled, study, refit=False)
        return study.likelihood.mean(alone.scorer.scores(rows.values))

    return dict(zip(sites, in_order(means, [*sites.values()]), strict=True))
