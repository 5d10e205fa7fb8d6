"""What an equation is, and the three that are generalised linear models.

A row has the terms x, a label y and a size m, as in `estimation.likelihoods`. At site s its mean is
μ = b′(αₛ + xᵀβ). Its residual is r = m·(y − μ), and its variance function is v = m·V(μ).
"""

from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from fedgrove_shared.arrays import Flags, Floats
from fedgrove_shared.estimation.likelihoods import BERNOULLI, GAUSSIAN, POISSON, Likelihood
from fedgrove_shared.estimation.newton import Expansion, newton
from fedgrove_shared.features.description import Description
from fedgrove_shared.methods.regression.equations.time_grid import TIMELESS, CellTotals, TimeGrid
from fedgrove_shared.outcomes.family import Task
from fedgrove_shared.privacy.statistic import Statistic
from fedgrove_shared.protocol.messages import Totals
from fedgrove_shared.stages.site_data import Sample
from fedgrove_shared.stages.stage import Contributions
from fedgrove_shared.study.definition import Study

TINY = 1e-300
"""This keeps a division finite where its numerator is 0 too."""
MAX_LINK_STEP = 3.0
"""A Newton step may move a linear predictor this far. Under a log or logit link the curvature may
change e³-fold along it, so a longer one can overshoot by hundreds."""
WILD_COUNT = 100
"""A trial step that predicts so many times the highest possible count is bound to be refused."""


class Observed(NamedTuple):
    """Each row has a label y and a size m. Both are 0 where the outcome is not known."""

    labels: Floats
    sizes: Floats

    @property
    def known(self) -> Flags:
        return self.sizes > 0


class Profile(NamedTuple):
    """This is one site's log-likelihood at β, with its intercept or baseline maximised out.

    Each row's part depends on the other rows, so these enter sums only in an exact run.
    """

    log_likelihood: float
    gradients: Floats
    """These are rows × terms: each row's part of the gradient."""
    information: Floats
    """This is terms × terms: minus the Hessian."""
    centred: Floats
    """These are rows × terms, less the mean row of those with whom each is compared."""
    variances: Floats
    """This is each row's v."""
    shift: float = 0
    """This is how far the site's own intercept lies above the one among the coefficients."""
    centre: Floats | float = 0
    """That shift falls by this much for each unit by which a coefficient rises."""

    @classmethod
    def empty(cls, x: Floats) -> "Profile":
        """Return the profile of a site that says nothing about β."""
        terms = x.shape[1]
        return cls(0, 0 * x, np.zeros((terms, terms)), 0 * x, np.zeros(len(x)))


class NullModel(NamedTuple):
    """This is what is known of an equation's outcome at β = 0, in a run with noise."""

    people: float
    mean_label: float
    mean_size: float
    timeline: CellTotals = TIMELESS
    knots: int = 1
    """A site's intercept, and the mean row, may change course at so many points in time."""


class CellTerms(NamedTuple):
    """These are the weighted residuals u·r and variances u·v, as rows × cells."""

    residuals: Floats
    variances: Floats


@dataclass(frozen=True)
class Equation:
    """This is one regression. `Cox` replaces the methods that assume a generalised linear model."""

    name: str
    outcome: str
    study: Study
    tasks: tuple[int, ...] = ()
    """These are the positions of the tasks that its score serves."""

    likelihood: ClassVar[Likelihood]
    ratio_name: ClassVar[str | None] = None
    """This names exp β in the table of coefficients, if it means anything."""
    has_intercept: ClassVar[bool] = True
    can_separate: ClassVar[bool] = True
    """This says whether the likelihood can rise without end as a coefficient grows."""
    trusts_variance: ClassVar[bool] = True
    """This says whether exact sums give errors from the model's variance, and not the sandwich."""
    has_bounded_residuals: ClassVar[bool] = False
    """If so, the mean fixes the variance too. Otherwise a run with noise measures it, and clips."""
    expected_drift: ClassVar[float] = 0.1
    """The made-up people may misplace a centre by so many standard deviations of a row."""
    budget_part: ClassVar[float] = 0.9
    """Intervals need the budget more than calibration does, which each site repeats for itself."""
    slope_prior_scale: ClassVar[float] = 1.0
    """This is the equation's `Fit.slope_prior_scale`."""

    @property
    def task(self) -> Task:
        return self.study.tasks[self.tasks[0]]

    @property
    def score_family(self) -> str:
        """Return a name that is shared by the equations whose coefficients should be alike."""
        return self.outcome

    @property
    def is_clustered(self) -> bool:
        return self.study.columns.group is not None

    def outcome_columns(self, rows: Sample) -> Floats:
        return rows.outcomes[:, self.study.column_positions(self.outcome)]

    def observed(self, rows: Sample) -> Observed:
        labels = rows.labels[:, self.tasks[0]]
        sizes = self.study.outcomes[self.outcome].label_sizes(self.outcome_columns(rows))[:, 0]
        known = ~np.isnan(labels)
        return Observed(np.where(known, labels, 0), np.where(known, sizes, 0))

    def score_moments(self, task_means: Floats, deviation: float) -> Floats:
        """Return 3 × `tasks`, for a normal score with mean 0 and this standard deviation.

        The rows are the score's mean and standard deviation among those who have each task, and
        the slope of the task's linear predictor on the score.
        """
        return np.outer([0, deviation, 1], np.ones(len(self.tasks)))

    # With exact sums

    @property
    def further_terms(self) -> int:
        """Return how many coefficients follow those of the intercept and the columns."""
        return 0

    def null_coefficients(self, task_means: Floats, columns: int) -> Floats:
        """Return the coefficients that fit best while every column's is 0."""
        coefficients = np.zeros(1 + columns)
        if self.has_intercept:
            coefficients[0] = self.likelihood.link(task_means[self.tasks[0]])
        return coefficients

    def is_possible(self, coefficients: Floats) -> bool:
        """Say whether the log-likelihood is finite at these coefficients."""
        return True

    def thresholds(self, coefficients: Floats) -> Floats:
        """Return how far the linear predictor of each mean that it predicts lies above xᵀβ."""
        return np.zeros(1)

    @property
    def uses_sandwich(self) -> bool:
        return self.is_clustered or not self.trusts_variance

    def profile(
        self,
        rows: Sample,
        x: Floats,
        coefficients: Floats,
        *,
        site_intercept: bool,
        exact_ties: bool,
    ) -> Profile:
        """Return the site's log-likelihood at these coefficients, for rows × terms of x."""
        observed = self.observed(rows)
        if not observed.known.any() or (site_intercept and self.lacks_a_class(observed)):
            return Profile.empty(x)
        linear = x @ coefficients
        shift = likeliest_shift(self.likelihood, linear, observed) if site_intercept else 0
        linear = self.tamed(linear + shift, observed)
        means = self.likelihood.mean(linear)
        variances = observed.sizes * self.likelihood.variance(means)
        centre = variances @ x / (variances.sum() + TINY) * site_intercept
        centred = x - np.r_[0, centre[1:]]
        return Profile(
            log_likelihood=float(observed.sizes @ self.log_likelihoods(observed.labels, linear)),
            gradients=centred * (observed.sizes * (observed.labels - means))[:, None],
            information=centred.T * variances @ centred,
            centred=centred,
            variances=variances,
            shift=shift,
            centre=centre,
        )

    def excess_ties(self, rows: Sample) -> float:
        """Return a site's part of a sum that is positive if `profile` needs `exact_ties`."""
        return 0.0

    def log_likelihoods(self, labels: Floats, linear: Floats) -> Floats:
        """Return each row's for a size of 1, less that of a perfect fit.

        None is positive, so the total cannot fall when a site is lost between two rounds.
        """
        return labels * linear - self.likelihood.cumulant(linear)

    def lacks_a_class(self, observed: Observed) -> bool:
        """Say whether an infinite intercept would fit every row, and leave nothing for β."""
        return False

    def tamed(self, linear: Floats, observed: Observed) -> Floats:
        """Return the linear predictors, held to where an exact sum cannot overflow."""
        return linear

    def dispersion(self, mean_squared_residual: float) -> float:
        """Return the φ of the model's own variance, φ·v."""
        return 1.0

    def sandwich_factor(self, people: float, rows: float, freedom: float) -> float:
        """Return the small-sample factor that Stata and statsmodels give a clustered sandwich."""
        if not self.is_clustered:
            return 1.0
        return people / max(people - 1, 1) * (rows - 1) / freedom

    def errors_at_least(self, model_based: Floats) -> Floats:
        """Return the least standard errors to report, given those from the model's variance."""
        return np.zeros_like(model_based)

    # With noise

    def row_shares(self, rows: Sample) -> Floats:
        """Return each row's share of its person, for the moments of the columns."""
        return rows.weights

    def baseline_statistics(self, weight: float) -> dict[str, Statistic]:
        """Return the sums that `baseline` needs from the first round, with this total weight."""
        return {}

    def baseline_sums(self, rows: Sample) -> Contributions:
        return iter(())

    def baseline(self, description: Description, totals: Totals) -> NullModel:
        moments = description.moments(self.study)
        task = self.tasks[0]
        return NullModel(moments.known[task], moments.means[task], moments.sizes[task])

    def first_residual_bound(self, description: Description, noise: float) -> float:
        """Return where to clip a residual in the rounds that only find where to measure.

        It is midway, on a log scale, between the labels' deviation and the end of their tail.
        """
        if self.has_bounded_residuals:
            return 1.0
        task = self.tasks[0]
        deviation = np.sqrt(description.moments(self.study).variances[task])
        return float(np.sqrt(deviation * description.residual_bounds(self.study, noise)[task]))

    def cell_terms(self, rows: Sample, grid: TimeGrid, linear: Floats, limits: Floats) -> CellTerms:
        """Return the terms at rows × cells of linear predictors.

        The weight u = min(1, limit ÷ v) holds each row's variance to its limit. It does not depend
        on the label, so it biases nothing. A person's rows then share a weight of 1.
        """
        observed = self.observed(rows)
        means = self.likelihood.mean(linear[:, 0])
        variances = observed.sizes * self.likelihood.variance(means)
        residuals = observed.sizes * (observed.labels - means)
        weights = rows.weights * np.minimum(limits / (variances + TINY), 1)
        return CellTerms((weights * residuals)[:, None], (weights * variances)[:, None])

    def residual_bound(self, variance: float, earlier_variance: float, earlier: float) -> float:
        """Return the bound on u·r under this bound on u·v, given an earlier pair of them."""
        return earlier

    # For the made-up people of `noisy.surrogate`

    @property
    def sizes_vary(self) -> bool:
        return self.task.has_exposure

    def expected_outcomes(self, totals: Floats) -> Floats:
        """Return the mean of m·y for rows whose m·μ are these."""
        return totals

    def over_time(
        self, timeline: CellTotals, level: float, scores: Floats, shares: Floats
    ) -> tuple[Floats, Floats]:
        """Return each cell's level, and cells × rows of how much information each row has in it.

        The rows have these scores, and stand for these shares of the people. `level` is the one
        that gives the mean outcome.
        """
        variances = self.likelihood.variance(self.likelihood.mean(level + scores))
        return np.array([level]), (shares * variances)[None]

    def expected_weights(self, variances: Floats, limits: Floats) -> tuple[Floats, Floats]:
        """Return the factors by which `cell_terms` scales v: in the information, and the meat."""
        weights = np.minimum(limits / (variances + TINY), 1)
        return weights, weights**2


class Logistic(Equation):
    likelihood = BERNOULLI
    ratio_name = "odds_ratio"
    has_bounded_residuals = True

    def lacks_a_class(self, observed: Observed) -> bool:
        return not np.ptp(observed.labels[observed.known])


class Linear(Equation):
    """A number often varies more where its mean is higher, so its errors are the sandwich's."""

    likelihood = GAUSSIAN
    can_separate = False
    trusts_variance = False

    def log_likelihoods(self, labels: Floats, linear: Floats) -> Floats:
        return -((labels - linear) ** 2) / 2

    def dispersion(self, mean_squared_residual: float) -> float:
        return mean_squared_residual

    def sandwich_factor(self, people: float, rows: float, freedom: float) -> float:
        """Return the clustered factor, which for single rows is MacKinnon and White's HC1."""
        return people / max(people - 1, 1) * (rows - 1) / freedom

    def errors_at_least(self, model_based: Floats) -> Floats:
        """Return the usual errors, as Angrist and Pischke (2009, section 8.1) advise.

        The sandwich alone is far too narrow for a small level in which no one happens to have a
        large value, as when an outcome is mostly 0.
        """
        return np.zeros_like(model_based) if self.is_clustered else model_based


class PoissonEquation(Equation):
    """Counts usually vary more than Poisson's law allows, so its errors are the sandwich's."""

    likelihood = POISSON
    ratio_name = "rate_ratio"
    trusts_variance = False

    def log_likelihoods(self, labels: Floats, linear: Floats) -> Floats:
        perfect = super().log_likelihoods(labels, np.log(labels + TINY))
        return super().log_likelihoods(labels, linear) - perfect

    def lacks_a_class(self, observed: Observed) -> bool:
        return not observed.labels.any()

    def residual_bound(self, variance: float, earlier_variance: float, earlier: float) -> float:
        """Return the wider of two bounds: a count's scatter grows as its mean, or as the root."""
        ratio = max(variance, 1) / max(earlier_variance, 1)
        return earlier * max(ratio, float(np.sqrt(ratio)))

    def tamed(self, linear: Floats, observed: Observed) -> Floats:
        highest = WILD_COUNT * (self.task.span or 1)
        tamed: Floats = np.minimum(linear, np.log(highest) - np.log(observed.sizes + TINY))
        return tamed


def likeliest_shift(
    likelihood: Likelihood, linear: Floats, observed: Observed, ridge: float = 0
) -> float:
    """Return the α that maximises Σ m·(y·(η + α) − b(η + α)) − ridge·α² ÷ 2."""
    labels, sizes = observed

    def expand(shift: Floats) -> Expansion:
        shifted = linear + shift
        means = likelihood.mean(shifted)
        value = (
            sizes @ (labels * shifted - likelihood.cumulant(shifted)) - ridge * shift[0] ** 2 / 2
        )
        gradient = sizes @ (labels - means) - ridge * shift
        information = sizes @ likelihood.variance(means) + ridge + TINY**0.5
        return Expansion(value, gradient, np.full((1, 1), information))

    longest = MAX_LINK_STEP + np.abs(linear).max(initial=0) / 2

    def short_step(information: Floats, gradient: Floats) -> Floats:
        step: Floats = (gradient / information[0]).clip(-longest, longest)
        return step

    solution = newton(expand, np.zeros(1), what="An intercept", tolerance=1e-14, solve=short_step)
    return float(solution.point[0])
