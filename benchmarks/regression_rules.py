"""What each rule of the regressions with noise buys, found by turning it off.

    python benchmarks/regression_rules.py [--studies 30] [--rule "Damped steps"]

Each rule is patched out in turn, on the study of tests/regression_cases.py that it is meant for.
A cell gives the figure with the rule, and then without it. Errors and bias are in standard errors,
width is that of the widest term against the exact fit's, and the score's error is a share of its
standard deviation.
"""

import argparse
import sys
from contextlib import ExitStack
from functools import cache
from pathlib import Path
from unittest.mock import patch

import numpy as np
from threadpoolctl import threadpool_limits

from fedgrove_shared.methods.regression.design import deviations_of
from fedgrove_shared.methods.regression.equations import time_grid
from fedgrove_shared.methods.regression.noisy import (
    bounds,
    estimator,
    information,
    meat,
    posterior,
    priors,
    survey,
    terms,
)
from fedgrove_shared.methods.regression.noisy.nuisance import Nuisance

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from regression_cases import CASES, judged


def straight_line(self, point):
    evidence = self._evidence
    jacobian = evidence.information.matrix
    return evidence.gradient - jacobian @ (point - evidence.anchor.coefficients), jacobian


def as_measured(total, pattern, prior_variances):
    errors = 4 * total.variance / total.value.diagonal() ** 2
    return total, np.ones(len(pattern)), errors


def first_bounds(surrogate, people, *, earlier, **_):
    residual = surrogate.equation.residual_bound(
        earlier.variance, earlier.variance, earlier.residual
    )
    return earlier._replace(residual=residual)


def last_step_alone(self):
    return np.eye(len(self._measurements))[-1]


def changed(owner, name, change):
    """Return a patch that passes a function's result through `change`."""
    original = getattr(owner, name)
    return patch.object(owner, name, lambda *given, **named: change(original(*given, **named)))


RULES = {
    "Steps follow the implied curve": (
        "rare severe level",
        [patch.object(posterior.CoefficientPosterior, "_residual_and_jacobian", straight_line)],
    ),
    "Damped steps": ("skewed features", [patch.object(posterior, "DAMPING", 0)]),
    "Sums are taken at shrunk coefficients": (
        "cox, 700 people",
        [patch.object(estimator, "PRIOR_WIDENING", 1e3)],
    ),
    "The information is drawn to the implied one": (
        "700 people",
        [patch.object(information, "denoised_about", as_measured)],
    ),
    "A narrow prior on flags for blanks": (
        "a blank form",
        [patch.object(priors, "_prior_deviations", deviations_of)],
    ),
    "Fieller's widening": ("a feature of the site", [patch.object(posterior, "Z", 0)]),
    "The last step's length adds variance": (
        "skewed features",
        [changed(posterior.CoefficientPosterior, "extrapolation_errors", np.zeros_like)],
    ),
    "The last two steps are combined": (
        "700 people",
        [patch.object(estimator.Estimator, "_round_weights", last_step_alone)],
    ),
    "Bounds minimise the variance": (
        "rare severe level",
        [patch.object(bounds, "best_bounds", first_bounds)],
    ),
    "A residual's bound follows its tail": (
        "linear, lognormal",
        [patch.object(bounds, "tail_bound", lambda *_: 1)],
    ),
    "What clipping took is put back": (
        "linear, a rare term triples a cost",
        [changed(bounds, "clipping_loss", np.zeros_like)],
    ),
    "A skewed outcome is clipped with caution": (
        "linear, a rare term triples a cost",
        [patch.object(bounds, "lopsidedness", lambda *_: 0)],
    ),
    "It stays wide for a mostly constant outcome": (
        "linear, 50 not zero",
        [patch.object(bounds, "least_residual_bound", lambda *_: 0)],
    ),
    "The meat's shape is measured": (
        "linear, wider with z",
        [patch.object(meat, "measured_meat", lambda total, expected: expected)],
    ),
    "The noise in sites' means is taken out": (
        "50 small sites",
        [changed(survey, "_site_mean_variances", lambda rows: rows * [[0], [1], [1]])],
    ),
    "What shrinking those means leaves is allowed for": (
        "a feature of the site",
        [changed(survey, "_site_mean_variances", lambda rows: rows * [[1], [1], [0]])],
    ),
    "Small sites spend more on their own totals": (
        "50 small sites",
        [patch.object(survey, "MAX_SITE_WEIGHT", 1)],
    ),
    "A site's variances are drawn to the implied ones": (
        "cox, unlike sites",
        [patch.object(terms, "VARIANCE_ERROR", 1e6)],
    ),
    "A site's centres follow its level": (
        "cox, unlike sites",
        [changed(Nuisance, "at", lambda parts: (parts[0], parts[1], 0 * parts[2]))],
    ),
    "The centres' drift is measured": (
        "cox, censored by x",
        [patch.object(Nuisance, "_read_drift", lambda self, drift, variances: 0 * drift.value)],
    ),
    "Rounded times are grouped": (
        "cox, whole years",
        [patch.object(time_grid, "tick_of", lambda votes, horizon: 0)],
    ),
}
FORMATS = {
    "failed": ".0%",
    "coverage": ".0%",
    "worst": ".1f",
    "bias": ".2f",
    "widest": ".2f",
    "score_error": ".2f",
}


@cache
def with_every_rule(case, studies):
    return judged(CASES[case], studies)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--studies", type=int, default=30)
    parser.add_argument("--rule", choices=RULES, action="append")
    arguments = parser.parse_args()
    print("| Rule | Study | Failed | Coverage | Worst error | Bias | Width | Score's error |")
    print("| --- " * (2 + len(FORMATS)) + "|")
    for rule in arguments.rule or RULES:
        case, patches = RULES[rule]
        on = with_every_rule(case, arguments.studies)
        with ExitStack() as stack:
            for each in patches:
                stack.enter_context(each)
            off = judged(CASES[case], arguments.studies)
        cells = [f"{on[key]:{form}}, {off[key]:{form}}" for key, form in FORMATS.items()]
        print(f"| {rule} | {case} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
