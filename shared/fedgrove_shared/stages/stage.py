"""A stage is some rounds with one purpose. A workflow is the list of them that a plan approves."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from fedgrove_shared.privacy.contribution import Contribution
from fedgrove_shared.protocol.messages import Federation, Request
from fedgrove_shared.stages.site_data import SiteData

T = TypeVar("T")

Contributions = Iterator[tuple[str, Contribution]]
"""Each comes with its statistic's name. A kept total is in `SiteData.kept` once it is yielded."""
Handlers = Mapping[type[Request], Callable[[Any, SiteData], Contributions]]
"""Each kind of request has a handler, which is a pure function of it and the site's rows."""


@dataclass(frozen=True)
class ResultName(Generic[T]):
    """The name under which a stage's result is found, marked with that result's type."""

    name: str


class Results:
    """What the stages so far have returned, by name."""

    def __init__(self) -> None:
        self._by_name: dict[ResultName[Any], Any] = {}

    def __setitem__(self, name: ResultName[T], result: T) -> None:
        if name in self._by_name:
            raise ValueError(f"two stages give a result named {name.name!r}")
        self._by_name[name] = result

    def __getitem__(self, name: ResultName[T]) -> T:
        result: T = self._by_name[name]
        return result


@dataclass(frozen=True)
class Stage(Generic[T]):
    gives: ResultName[T]
    handlers: Handlers
    """These are the site's side."""
    run: Callable[[Federation, Results], T]
    """This is the coordinator's side. Resuming replays the totals, so it must be a pure function
    of them."""
