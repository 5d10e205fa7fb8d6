"""The coordinator's console."""

from fedgrove.console.coordinator import connection, proposing, runs, sites
from fedgrove.console.coordinator.console import CoordinatorConsole

__all__ = ["ROUTES", "CoordinatorConsole"]

ROUTES = [module.routes for module in (connection, sites, proposing, runs)]
