"""Totals from fewer sites or a sample, scaled up to the people whom the first round counted.

Stages divide later sums by that round's counts. The scale is the ratio estimator of survey
sampling (Cochran, 1977, chapter 6), from a noisy count of the people who are left.
"""

from collections.abc import Mapping

import numpy as np

from fedgrove_shared.arrays import Floats
from fedgrove_shared.privacy.statistic import Statistic, Total
from fedgrove_shared.protocol.messages import HEADCOUNT, Request, Totals
from fedgrove_shared.protocol.plan import Plan
from fedgrove_shared.stages.describe.messages import CountMarginals

_COLUMNS = {"everyone": 0, "labelled": 1}


class Rescaling:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._first: Total | None = None
        """This is environments × (people, those with an outcome), with the other sites last."""
        self._absent: tuple[str, ...] = ()
        self._first_sites = self._sites_by_environment(())
        self._left: Floats | None = None
        """The share of each of those counts that is still there."""

    def needs_recount(self, absent: tuple[str, ...]) -> bool:
        return bool(self._plan.epsilon) and self._first is not None and absent != self._absent

    def applied(
        self,
        request: Request,
        absent: tuple[str, ...],
        statistics: Mapping[str, Statistic],
        totals: Totals,
    ) -> Totals:
        if isinstance(request, CountMarginals) and self._first is None:
            heads = totals.get("environments", totals["people"])
            self._first = heads._replace(value=heads.value.reshape(-1, 2).clip(1))
            self._absent = absent
            self._first_sites = self._sites_by_environment(absent)
        elif self._first and HEADCOUNT in totals:
            sites = self._first_sites, self._sites_by_environment(absent)
            self._absent = absent
            self._left = share_left(self._first, totals[HEADCOUNT], *sites)
        return {
            n: self._scaled(statistics[n], total) for n, total in totals.items() if n != HEADCOUNT
        }

    def _scaled(self, statistic: Statistic, total: Total) -> Total:
        if not (self._first and statistic.among) or self._left is None or statistic.scope == "site":
            return total
        column = _COLUMNS[statistic.among]
        left = self._left[:, column]
        if statistic.scope == "all":
            left = np.average(left, weights=self._first.value[:, column], keepdims=True)
        # An environment with no site left has only noise.
        scales = np.divide(1, left, out=np.zeros(len(left)), where=left > 0)
        value = (total.value.T * scales).T
        most = float(scales.max())
        return Total(value, total.variance * most**2, total.bound, total.scale * most)

    def _sites_by_environment(self, absent: tuple[str, ...]) -> Floats:
        plan = self._plan
        blocks = [plan.block_of(site, "environment") for site in plan.members(absent)]
        return np.bincount(blocks, minlength=plan.blocks("environment"))[:, None].astype(float)


def unsampled(statistics: Mapping[str, Statistic], totals: Totals, sample: float) -> Totals:
    """Return Horvitz and Thompson's estimate, where each person was summed with the chance
    `sample`.
    """
    return {
        name: Total(
            total.value / sample, total.variance / sample**2, total.bound, total.scale / sample
        )
        if statistics[name].among
        else total
        for name, total in totals.items()
    }


def share_left(first: Total, now: Total, sites_at_first: Floats, sites_now: Floats) -> Floats:
    """The ratio of the counts, shrunk towards that of the sites as far as its noise warrants.

    If every division of the people among n sites is as likely, k sites hold a Beta(k, n − k) share.
    """
    expected = sites_now / sites_at_first.clip(1)
    prior_variance = expected * (1 - expected) / (sites_at_first + 1)
    error = (now.variance + expected**2 * first.variance) / first.value**2
    shrinkage = prior_variance / (prior_variance + error)
    share: Floats = expected + shrinkage * (now.value / first.value - expected)
    return share.clip(expected / 10, 1)
