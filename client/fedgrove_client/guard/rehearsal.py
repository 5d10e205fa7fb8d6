"""Answering a request on made-up rows first, so that the real rows cannot decide a refusal.

NumPy accepts an array with one entry for each row at just one size of table. Refusals are free, so
a coordinator could otherwise try each size in turn, and learn the site's exact count.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from fedgrove_client.guard.totals import Handler, drop_redrawn
from fedgrove_shared.privacy.mechanism import Mechanism, shares_of
from fedgrove_shared.privacy.statistic import Statistic
from fedgrove_shared.stages.site_data import Sample, SiteData

SIZES = 0, 2
"""No array fits both, unless it is the same for every row."""


def rehearse(
    handler: Handler,
    data: SiteData,
    mechanism: Mechanism,
    statistics: Mapping[str, Statistic],
    share: float,
) -> None:
    """Raise what the handler would. Of the site's own, it reads only the kept totals."""
    study, shares = data.study, shares_of(statistics, share)
    for size in SIZES:
        values = np.zeros((size, len(study.features)))
        outcomes, people = np.zeros((size, len(study.outcome_columns))), np.arange(size)
        rows = Sample(values, outcomes, study.labels(outcomes), 0 * people, people)
        fresh: dict[str, Any] = {"kept": dict(data.kept), "scores": {}, "_remembered": {}}
        made_up = replace(data, everyone=rows, screened=(people, 0 * people), **fresh)
        drop_redrawn(made_up, statistics)
        missing = set(statistics)
        with np.errstate(all="ignore"):
            for name, contribution in handler(made_up):
                missing.remove(name)
                steps = mechanism.encode(contribution, statistics[name])
                if statistics[name].scope == "kept":
                    made_up.kept[name] = mechanism.decode(steps, statistics[name], shares[name])
        if missing:
            raise LookupError(f"nothing is summed for {min(missing)}")
