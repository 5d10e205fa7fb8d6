"""Running every fold's fit in the same rounds.

A fit is an ordinary function that asks its federation for one round after another. So each runs in
a thread of its own, which stops at every request until all the folds have made theirs. Only one
thread ever runs at a time, so the results are those of fitting the folds one by one.
"""

from collections.abc import Callable, Sequence
from queue import SimpleQueue
from threading import Thread
from typing import Generic, TypeVar

import numpy as np

from fedgrove_shared.errors import UserError
from fedgrove_shared.privacy.statistic import Total
from fedgrove_shared.protocol.messages import Federation, Request, Totals
from fedgrove_shared.protocol.plan import Plan
from fedgrove_shared.workflows.cross_validation.folds import plan_without
from fedgrove_shared.workflows.cross_validation.messages import Enclosed, Refit

T = TypeVar("T")


class _AbandonedError(Exception):
    """This ends a fold's thread when its request will get no answer."""


class _Fold(Generic[T]):
    """This is the `Federation` of the sites that one fit uses, and the thread of that fit."""

    absent: tuple[str, ...] = ()

    def __init__(
        self, whole: Plan, left_out: tuple[str, ...], develop: Callable[[Federation], T]
    ) -> None:
        self.left_out = left_out
        self.plan = plan_without(whole, left_out)
        self.rounds = 0
        self.remaining = 1.0
        self.result: T | None = None
        self._requests = SimpleQueue[Request | Exception | None]()
        self._answers = SimpleQueue[Totals | None]()
        self._thread = Thread(target=self._run, args=(develop,), daemon=True)

    def ask(self, request: Request, part: float, sample: float = 1.0) -> Totals:
        self._requests.put(request)
        if (totals := self._answers.get()) is None:
            raise _AbandonedError
        self.rounds += 1
        self.remaining *= 1 - part
        return totals

    def _run(self, develop: Callable[[Federation], T]) -> None:
        try:
            self.result = develop(self)
        except (UserError, _AbandonedError):  # these sites give no model by themselves
            pass
        except Exception as error:  # noqa: BLE001  (the run's own thread raises it)
            self._requests.put(error)
        self._requests.put(None)

    def first_request(self) -> Request | None:
        self._thread.start()
        return self._request()

    def next_request(self, totals: Totals) -> Request | None:
        """Answer its last request. Return its next, or None if the fit is over."""
        self._answers.put(totals)
        return self._request()

    def _request(self) -> Request | None:
        if isinstance(request := self._requests.get(), Exception):
            raise request
        return request

    def abandon(self) -> None:
        self._answers.put(None)


def refit_without(
    federation: Federation,
    folds: Sequence[tuple[str, ...]],
    develop: Callable[[Federation], T],
    most_rounds: int,
) -> list[T | None]:
    """Return what `develop` gives without each fold, or None if it fails or takes too long."""
    whole = federation.plan
    fits = [_Fold(whole, fold + federation.absent, develop) for fold in folds]
    try:
        requests = [fit.first_request() for fit in fits]
        for _ in range(most_rounds):
            asking = {
                place: Enclosed.of(fits[place].left_out, request)
                for place, request in enumerate(requests)
                if request is not None
            }
            if not asking:
                break
            totals = federation.ask(Refit(folds=tuple(asking.values())), 0)
            for place, enclosed in asking.items():
                fit = fits[place]
                requests[place] = fit.next_request(_totals_of(enclosed, totals, whole, fit.plan))
        return [fit.result for fit in fits]
    finally:
        for fit in fits:
            fit.abandon()


def _totals_of(fold: Enclosed, totals: Totals, whole: Plan, smaller: Plan) -> Totals:
    """Return one fold's totals, as the smaller plan's own sites would have given them."""
    statistics = Refit(folds=(fold,)).statistics(whole)
    suffix = fold.name_of("")
    of_fold: dict[str, Total] = {}
    for name, statistic in statistics.items():
        if statistic.scope == "kept":
            continue
        total = totals[name]
        if statistic.scope != "all":
            # An environment that is left with one site has no total of its own.
            blocks = {
                whole.block_of(site, statistic.scope): smaller.block_of(site, statistic.scope)
                for site in smaller.sites
            }
            value = np.zeros((smaller.blocks(statistic.scope), *statistic.shape))
            np.add.at(value, list(blocks.values()), total.value[list(blocks)])
            total = total._replace(value=value)
        of_fold[name.removesuffix(suffix)] = total
    return of_fold
