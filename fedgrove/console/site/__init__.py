"""A site's console."""

from fedgrove.console.site import approving, budget, connection, matching, plans, standing, tables
from fedgrove.console.site.console import SiteConsole

__all__ = ["ROUTES", "SiteConsole"]

ROUTES = [
    module.routes for module in (connection, plans, tables, matching, approving, budget, standing)
]
