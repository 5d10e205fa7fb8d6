"""What a protocol's rounds give, before any of it is put in words."""

from dataclasses import dataclass, field
from typing import NamedTuple

from fedgrove_shared.analysis.life_tables import LifeTable
from fedgrove_shared.analysis.terms import FormulaModel, StudyScale
from fedgrove_shared.arrays import Ints
from fedgrove_shared.methods.regression.coefficients import Status
from fedgrove_shared.metrics.wald import Estimates, Wald
from fedgrove_shared.study.protocol import ParsedAnalysis
from fedgrove_shared.synopsis.stored import Synopsis
from fedgrove_shared.synopsis.table import Table1

NOT_CONVERGED = (
    "The regression did not converge. That happens when a few records have extreme values, or the "
    "terms predict the outcome almost perfectly. Try fewer terms."
)


class Arms(NamedTuple):
    """This is one figure for a group of people, as if they all had each arm in turn."""

    estimates: Estimates
    statuses: Ints
    """There is one for each arm."""
    hides_levels: bool = False
    """If so, only differences may be shown. A ratio beside one would give the levels back."""


class GroupEffects(NamedTuple):
    title: str
    """This is such as `sex = male`, and is empty for everyone."""
    means: list[Arms]
    """There is one for each mean that the model predicts, in the outcome's own unit."""
    linear: Arms
    """This is the mean of xᵀβ."""


class SiteEffect(NamedTuple):
    """This compares one arm with the first at one site, on the scale of the coefficients."""

    site: str
    arm: int
    estimate: Wald | None
    """It counts towards τ² even if it is not shown."""
    status: Status


class Headcounts(NamedTuple):
    """These are rounded to tens with exact sums, and are estimates with noise."""

    eligible: float | None
    """So many people meet `where`. With noise, only a synopsis of the same people can say."""
    analysed: float
    events: float | None
    incomplete: float
    """So many of those analysed have a blank."""


@dataclass(frozen=True)
class AnalysisFit:
    model: FormulaModel
    counts: Headcounts
    parameters: Estimates
    """These are θ."""
    scale: StudyScale
    statuses: Ints
    """There is one for each of the scale's terms."""
    effects: list[GroupEffects] = field(default_factory=list)
    sites: list[SiteEffect] = field(default_factory=list)
    life_tables: list[LifeTable] = field(default_factory=list)
    """There is one for each arm."""
    count_margin: float = 0
    """With noise, the number analysed is within so many of the truth, at 95%."""
    exact_ties: bool = False
    advice: str = ""


class Result(NamedTuple):
    analysis: ParsedAnalysis
    fit: AnalysisFit | None
    problem: str = ""
    """This says why there is no fit."""


class Analysed(NamedTuple):
    results: list[Result]
    table: Table1
    flow: tuple[float, ...]
    synopsis: Synopsis | None
    """This is the one that the run itself released, if it did."""
