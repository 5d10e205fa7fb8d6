"""Reading what earlier releases stored.

Release 0.1.0 wrote format 1, and release 0.2.0 wrote format 2. A field that is merely new needs no
migration, only a default (see `added_key`). A method whose parameters were stored in another form
has a module here, which rebuilds today's parameters from the stored fields and arrays.
"""

import pkgutil

from fedgrove_shared.migrations.life_table import with_powers
from fedgrove_shared.stages.deliver.messages import CoordinatorModel

MIGRATIONS: dict[tuple[str, int], str] = {
    ("joint", 1): "joint:from_format_1",
    ("joint", 2): "joint:from_format_2",
    ("hier", 1): "hier:from_format_1",
    ("hier-pop", 1): "hier:from_format_1",
    ("logistic", 1): "regression:from_format_1",
    ("logistic", 2): "regression:from_format_2",
    ("linear", 2): "regression:from_format_2",
    ("cox", 2): "regression:from_format_2",
    ("low-rank-auc", 1): "low_rank_auc:from_format_1",
    ("transformer", 1): "low_rank_auc:network_from_format_1",
}
"""This names a `module:function` for each method and format that needs one.

The function takes the stored `Packed` parameters and returns today's. A model that waits at
a site to be fitted names no format, so a function for format 2 must also accept today's parameters.
"""


def migrated(model: CoordinatorModel, file_format: int) -> CoordinatorModel:
    """Return a model that was read from a file of this format, with today's parameters."""
    model = with_powers(model)
    function_name = MIGRATIONS.get((model.study.model.method, file_format))
    if function_name is None:
        return model
    migrate = pkgutil.resolve_name(f"{__name__}.{function_name}")
    return model.model_copy(update={"parameters": migrate(model.parameters).pack()})
