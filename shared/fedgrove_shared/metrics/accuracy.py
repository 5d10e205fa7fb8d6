"""How near predictions come to what happened: the Brier score, R², errors and deviance."""

import math

from fedgrove_shared.metrics.figure import Figure, ratio_arms, share_arms
from fedgrove_shared.metrics.linearised import Linearised, Ratio
from fedgrove_shared.metrics.precision import is_clear
from fedgrove_shared.metrics.samples import Amounts, Sample


def brier_score(sample: Sample) -> Ratio | None:
    """Return the mean of (outcome − risk)²."""
    if (risks := sample.yes_or_no) is None:
        return None
    return risks.design.total((risks.outcomes - risks.means) ** 2) / risks.people


def mean_squared_error(sample: Amounts) -> Ratio | None:
    squares = sample.totals["error²"]
    return squares / sample.people if is_clear(squares) else None


def total_squares(sample: Amounts) -> Linearised:
    """Return Σ (y − ȳ)², where each outcome y is a score plus an error."""
    totals = sample.totals
    outcomes = totals["score"] + totals["error"]
    squares = totals["score²"] + 2 * totals["score × error"] + totals["error²"]
    return squares - outcomes * (outcomes / sample.people)


def variance_explained(sample: Amounts) -> Ratio | None:
    """Return R² = 1 − Σ (y − prediction)² ÷ Σ (y − ȳ)², or None if y does not vary."""
    whole = total_squares(sample)
    errors = sample.totals["error²"]
    if math.isclose(errors.value + whole.value, errors.value):
        return None
    return (whole - errors) / whole


def deviance_explained(sample: Amounts) -> Ratio | None:
    """Return 1 − D ÷ D₀, for the Poisson deviances of the model and of one rate for everyone.

    That rate is not known until the sums are. So each person's `gain` is over some reference rate,
    and the deviance of the observed total from what the reference expects is taken off afterwards.
    """
    totals = sample.totals
    observed = sample.observed
    reference = totals["reference"]
    ratio = observed / reference
    if not ratio.value > 0:
        return None
    logarithm = ratio.mapped(math.log(ratio.value), 1 / ratio.value)
    gain = totals["gain"] - 2 * (observed * logarithm - observed + reference)
    return gain / (gain + totals["deviance"])


def coverage(sample: Amounts) -> Ratio:
    """Return the share of outcomes that lie inside their prediction interval."""
    return (sample.people - sample.totals["outside"]) / sample.people


def mean_width(sample: Amounts) -> Ratio:
    return sample.totals["width"] / sample.people


BRIER = Figure("brier", "Brier score", brier_score, limits=(0, 1))
R2 = Figure("r2", "R²", variance_explained, limits=(-math.inf, 1), chance=0)
RMSE = Figure(
    "rmse", "Typical error", mean_squared_error, ratio_arms, (0, math.inf), shown_as=math.sqrt
)
DEVIANCE_EXPLAINED = Figure(
    "deviance_explained", "Deviance explained", deviance_explained, limits=(-math.inf, 1), chance=0
)
COVERAGE = Figure("coverage", "Inside the 90% interval", coverage, share_arms, (0, 1))
WIDTH = Figure("width", "Its mean width", mean_width, limits=(0, math.inf))
