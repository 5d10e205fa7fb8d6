"""What a training method provides. `fedgrove_shared.methods` lists the methods."""

import pkgutil
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any, Generic, NamedTuple, TypeVar

from fedgrove_shared.arrays import Floats
from fedgrove_shared.features.description import Description
from fedgrove_shared.model.calibration import Calibration
from fedgrove_shared.model.scorer import Scorer
from fedgrove_shared.protocol.messages import Federation
from fedgrove_shared.protocol.well_formed import Shaped
from fedgrove_shared.schema import Schema
from fedgrove_shared.stages.site_data import SiteData
from fedgrove_shared.stages.stage import Handlers
from fedgrove_shared.study.definition import Study

Table = list[dict[str, str | float | None]]

P = TypeVar("P", bound=Shaped)

BUDGET_PART = 0.8
"""A fit gets this part of what the opening rounds leave, unless its method asks for another."""


class Allowance(NamedTuple):
    """What a workflow lets one fit use. A fit knows nothing of what else the run holds."""

    part: float
    """The fit may spend this part of the budget that remains when it starts."""
    rounds: int
    """It should ask at most this many rounds, or the fewest that it needs if that is more. A fit
    on exact sums that runs until it converges may go on, within `Method.further_exact_rounds`."""

    def parts(self, weights: Sequence[float]) -> list[float]:
        """Return the `part` with which to ask each round, to divide the allowance by `weights`.

        Each is a part of what then remains, so a round that is lost shrinks the later ones alike.
        """
        shares = [self.part * weight / sum(weights) for weight in weights]
        spent_before = accumulate(shares[:-1], initial=0.0)
        return [
            min(share / (1 - spent), 1) for share, spent in zip(shares, spent_before, strict=True)
        ]


class Fit(NamedTuple):
    """The coordinator's side of a method returns this. Each array has a value for each task."""

    parameters: Shaped
    """These are the coordinator's share of the model, which holds no leaf."""
    converged: bool
    intercept: Floats
    slope: Floats
    """A first guess at the linear predictor is `intercept + slope·score`."""
    spread: Floats
    """This is roughly the standard deviation of that predictor."""
    progress: tuple[float, ...]
    """This is the quantity that `progress_name` names, after each fitting round."""
    progress_name: str
    chosen: dict[str, int | float | str]
    """These are the settings that the run chose, for the report."""
    held_out_share: float = 1.0
    """`SitePart.held_out` gives a score for this share of the labelled people."""
    slope_prior_scale: float = 1.0
    """The guess at the slope is so many times as rough as a well-specified model's."""


Fitter = Callable[[Federation, Description, Any, Allowance], Fit]
"""The third argument is the method's settings."""


class SiteFit(NamedTuple):
    """A site's own model. It is exact, and never enters anything that is sent."""

    scorer: Scorer
    line: Floats
    """This is tasks × 2, and the linear predictor is `line[0] + line[1]·score`."""
    held_out: Floats
    """This is that predictor for `SiteData.labelled` × tasks, had the row's fold not been known."""
    borrowed: Floats
    """This is the same from the shared model alone. See `Method.leaves_site_out`."""


@dataclass(frozen=True)
class SitePart(Generic[P]):
    """The site's side of a method."""

    parameters: type[P]
    scorer_type: type[Scorer]
    handlers: Handlers
    public: Callable[[P, int | None], Scorer]
    """This gives the shared model's scorer, in an environment or in none."""
    held_out: Callable[[P, SiteData], Floats]
    """This gives `SiteData.labelled` × tasks of the shared model's scores, as they would be had
    each person taken no part, or NaN. They enter sums, so each may depend on no one else's rows."""
    personalise: Callable[[P, Calibration, Description, SiteData, bool], SiteFit] | None = None
    """This fits the leaf, if the method has one, and must also work with no labels. The flag says
    whether the site took part. Without it, a site fits only its own calibration line."""
    site_level: Callable[[P, SiteData], Floats] | None = None
    """A method that compares people within sites gives each task's mean score here, from kept
    totals. The slope is then calibrated within sites too."""
    tables: Mapping[str, Callable[[P, SiteData], Table]] = field(default_factory=dict)
    """These give further results that stay at the site, by file name."""
    exact_sums_over_people: bool = False
    """If not, a handler in a run without noise is given all the site's rows at once."""


@dataclass(frozen=True)
class Method:
    """A registration. Parts are named as `module:attribute`, so each side imports only its own."""

    summary: str
    settings_path: str
    fit_path: str
    site_path: str
    private: bool = True
    """If not, its sums have no bound for one person, and it runs only with exact sums."""
    outcome_types: tuple[str, ...] = ("binary", "ordinal")
    leaves_site_out: bool = False
    """If so, `SiteFit.borrowed` is without the whole site, and not just without each person."""
    survives_forking: bool = True
    """If so, simulated sites may answer in worker processes. torch has its own threads."""
    is_cross_validated: bool = True
    """If so, a run with exact sums and `by_site` fits it again without each site."""
    further_exact_rounds: Callable[[Any], int] = lambda settings: 0
    """From the settings, this gives the rounds that an exact run may take beyond `MAX_ROUNDS`."""
    budget_part: Callable[[Study], float] = lambda study: BUDGET_PART
    """This gives the `Allowance.part` that the method asks of a training run."""

    @property
    def settings_type(self) -> type[Schema]:
        settings_type: type[Schema] = pkgutil.resolve_name(self.settings_path)
        return settings_type

    @property
    def fit(self) -> Fitter:
        fit: Fitter = pkgutil.resolve_name(self.fit_path)
        return fit

    @property
    def site(self) -> SitePart[Any]:
        site: SitePart[Any] = pkgutil.resolve_name(self.site_path)
        return site
