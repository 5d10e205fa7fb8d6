"""A site that took no part fits its own leaf and calibration, and sends nothing."""

from fedgrove_client.tables.blocks import Blocks
from fedgrove_client.tables.rows import Rows
from fedgrove_shared.errors import UserError
from fedgrove_shared.stages.deliver.messages import CoordinatorModel
from fedgrove_shared.stages.site_data import SiteData


def newcomer(shared: CoordinatorModel, rows: Rows, site: str, environment: str | None) -> SiteData:
    """Its environment is the one given, else the one under which the study lists the site."""
    if environment is None:
        listed = shared.study.environments.items()
        environment = next((name for name, sites in listed if site in sites), None)
    node = node_of(shared, environment)
    return Blocks(rows.each_alone(shared.study, site), shared.study, node).sample()


def node_of(shared: CoordinatorModel, environment: str | None) -> int | None:
    """None also for an environment that had too few sites for a node."""
    listed = shared.study.environments
    nodes = shared.environments
    if environment is not None and environment not in listed:
        choices = f"Choose from: {', '.join(listed)}." if listed else "It has none."
        raise UserError(f"The study has no environment {environment!r}. {choices}")
    return nodes.index(environment) if environment in nodes else None
