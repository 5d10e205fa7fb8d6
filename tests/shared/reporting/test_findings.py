"""A report's conclusions agree with its tables."""

import pytest

from fedgrove_shared.metrics.intervals import Estimate
from fedgrove_shared.metrics.performance import Performance
from fedgrove_shared.outcomes.number import NumberOutcome
from fedgrove_shared.outcomes.survival import SurvivalOutcome
from fedgrove_shared.reporting.exhibits import ReportContents, current
from fedgrove_shared.reporting.findings import calibration_checks, clearly_reversed, departures
from fedgrove_shared.stages.validate.comparison import ScoreComparison


def about(value, arm):
    return Estimate(value=value, low=value - arm, high=value + arm)


def performance(measure, horizons=(), **figures):
    return Performance(measure=measure, records=999, events=99, figures=figures, horizons=horizons)


def conclusions(task):
    current.set(ReportContents(exact_counts=False, noisy=True))
    return departures(calibration_checks([task]))


@pytest.mark.parametrize(("share", "width"), [(0.8, "narrow"), (0.97, "wide"), (0.878, None)])
def test_an_interval_that_holds_the_wrong_share_is_miscalibrated(share, width):
    """The last share would be clear alone, but is not among three checks."""
    (walk,) = NumberOutcome(type="number", range=(0, 800)).measures("walk")
    task = performance(walk, bias=about(0, 5), slope=about(1, 0.1), coverage=about(share, 0.02))
    said = f"given too {width} an interval for walk (share inside the 90% interval {share:.2f})"
    assert conclusions(task) == ([said] if width else [])


def test_an_early_horizon_is_judged_too():
    death = SurvivalOutcome(type="survival", time="t", event="e", horizons=(30, 90), unit="days")
    (measure,) = death.measures("death")
    early, late = measure.horizons
    horizons = (
        performance(early, observed_expected=about(1.5, 0.1)),
        performance(late, observed_expected=about(1, 0.1)),
    )
    task = performance(measure, horizons, observed_expected=about(1, 0.1))
    assert conclusions(task) == ["too low for death by 30 days (observed ÷ expected 1.50)"]


def test_a_score_runs_the_other_way_only_where_that_is_clear():
    def compared(auc, is_reversed):
        other = about(auc, 0.03)
        return ScoreComparison(model=other, other=other, difference=other, reversed=is_reversed)

    comparisons = {
        "clear": compared(0.6, True),
        "by chance": compared(0.51, True),
        "clear only alone": compared(0.535, True),
        "forwards": compared(0.6, False),
        "withheld": None,
    }
    assert clearly_reversed(comparisons) == ["clear"]
