"""A stage is some rounds with one purpose. A workflow is the list of them that a plan approves."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

from fedgrove_shared.privacy.contribution import Contribution
from fedgrove_shared.protocol.messages import Federation, Request
from fedgrove_shared.protocol.well_formed import Shaped
from fedgrove_shared.stages.site_data import SiteData

T = TypeVar("T")

Contributions = Iterator[tuple[str, Contribution]]
"""By the name of their statistic. A kept total is in `SiteData.kept` once it has been yielded."""
Handlers = Mapping[type[Request], Callable[[Any, SiteData], Contributions]]
"""For each kind of request, a pure function of it and the site's rows."""


class Results:
    """What the stages so far have returned, by type."""

    def __init__(self) -> None:
        self._found: dict[type, Any] = {}

    def add(self, result: object) -> None:
        self._found[type(result)] = result

    def __getitem__(self, kind: type[T]) -> T:
        result: T = self._found[kind]
        return result


@dataclass(frozen=True)
class Stage:
    handlers: Handlers
    """The site's side."""
    run: Callable[[Federation, Results], object]
    """The coordinator's side: a pure function of the totals, since resuming replays them."""


@dataclass(frozen=True)
class Workflow:
    stages: tuple[Stage, ...]
    parameters: type[Shaped] | None = None
    """The type of the model that its requests hold packed, if any do."""

    @property
    def handlers(self) -> Handlers:
        """All that a site answers under it, in the order in which a run asks."""
        return {kind: answer for stage in self.stages for kind, answer in stage.handlers.items()}

    def run(self, federation: Federation) -> Results:
        results = Results()
        for stage in self.stages:
            results.add(stage.run(federation, results))
        return results
