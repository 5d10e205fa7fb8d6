"""What the coordinator knows between rounds, and how one round's totals update it.

The package's docstring lists the symbols.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from fedgrove_shared.arrays import Floats
from fedgrove_shared.estimation.moments import matrix_power
from fedgrove_shared.estimation.shrinkage import ROUNDING
from fedgrove_shared.estimation.whitening import row_length, whitening_matrix
from fedgrove_shared.features.scaling import ScaledColumns
from fedgrove_shared.methods.joint import constants, observations
from fedgrove_shared.methods.joint.clipping import Clipping
from fedgrove_shared.methods.joint.levels import Level
from fedgrove_shared.methods.joint.loss import Loss
from fedgrove_shared.methods.joint.messages import GradientRequest
from fedgrove_shared.methods.joint.nodes import Nodes
from fedgrove_shared.methods.joint.observations import GradientEvaluation, padded
from fedgrove_shared.methods.joint.posterior import (
    Observation,
    ObservationModel,
    Posterior,
    diagonal_in,
    level_posterior,
    root_posterior,
)
from fedgrove_shared.methods.joint.prior import RootPrior, expected_task_correlation, tuned
from fedgrove_shared.methods.joint.settings import Settings
from fedgrove_shared.protocol.messages import Totals
from fedgrove_shared.study.definition import Study


@dataclass(frozen=True)
class Setup:
    """This is what stays the same throughout a fit."""

    study: Study
    settings: Settings
    loss: Loss
    """It is the loss at scores of 0."""
    kurtoses: Floats
    """These are of each task's labels."""
    clipping: Clipping
    people: float
    """This counts the people, with or without a label. `Description.rows` is that count."""
    count_unit: float
    """See `GradientRequest.count_unit`."""


@dataclass(frozen=True)
class Hierarchy:
    """This is the state after some rounds. Its mappings are by "root" and by a level's name."""

    setup: Setup
    columns: ScaledColumns
    nodes: Nodes
    """These are the posterior means, at which the next gradient is taken."""
    levels: Mapping[str, Level]
    """These are the levels that are fitted, of "environments" and "population"."""
    labelled: float
    """The people with any label count for so many independent ones."""
    observation_model: ObservationModel
    has_gram: bool
    """This is true once G has been measured for all the present columns."""
    task_means: Floats
    """This is the mean row of each task's people, as columns × tasks."""
    label_covariances: Floats
    """This estimates the covariance of x with each task's residual at zero, over i, and gives δ.

    It is G·W after the first round. So it is shrunk, is never refreshed, and leaves out the
    products and the nodes.
    """
    prior: RootPrior
    evaluations: Mapping[str, tuple[GradientEvaluation, ...]]
    posteriors: Mapping[str, Posterior]
    error: float
    """This is the result of `_remaining_error`. Below 1, the fit is accepted."""

    @property
    def is_new(self) -> bool:
        """Say whether no round has been answered yet."""
        return not self.posteriors

    @cached_property
    def whitening(self) -> Floats | None:
        """Return P = G^(−¼), by which sites are to multiply their rows, or None for no change."""
        if self.is_new or self.setup.clipping.noise_ratio < constants.SLIGHT_NOISE:
            return None
        gram = self.observation_model.gram
        floor = constants.MIN_EIGENVALUE * gram.diagonal().mean()
        return whitening_matrix(gram, floor, strength=1 / 2)

    @property
    def mean_scores(self) -> Floats:
        """Return the mean score of each task's people."""
        return np.asarray((self.task_means * self.nodes.root).sum(axis=0))

    @property
    def departure_variances(self) -> Floats:
        """Return H, the prior variance of a node's or a leaf's weights, up to a factor.

        Sites differ where the effects are, but also in the plain effect of a variable that has
        none on average. So H is the mean of D and of a second variance. That is one value for all
        lines and categories' levels, and 0 for other columns, and adds as much to a score as D.
        """
        squares = self.columns.deviations**2
        is_plain = self.columns.with_role("linear", "level")
        common = self.prior.variances @ squares / (squares[is_plain].sum() + ROUNDING)
        return (self.prior.variances + np.where(is_plain, common, 0)) / 2


def initial(
    setup: Setup,
    columns: ScaledColumns,
    levels: Mapping[str, Level],
    known: Floats,
    labelled: float,
) -> Hierarchy:
    """Return the state before any round. `known` counts the people with a label in each task."""
    tasks = len(known)
    zeros = np.zeros((columns.encoder.width, tasks))
    environments = len(levels["environments"].people) if "environments" in levels else 0
    nodes = Nodes(
        encoder=columns.encoder,
        scales=columns.scales,
        centre=np.zeros(len(zeros)),
        root=zeros,
        environments=np.zeros((environments, *zeros.shape)),
        population=np.zeros((len(columns.encoder.subgroups), *zeros.shape)),
    )
    observation_model = ObservationModel(
        gram=np.diag(columns.deviations**2),
        information=known * setup.loss.information,
        correlation=np.eye(tasks),
        signal_kept=setup.clipping.signal_kept,
    )
    return Hierarchy(
        setup=setup,
        columns=columns,
        nodes=nodes,
        levels=levels,
        labelled=labelled,
        observation_model=observation_model,
        has_gram=False,
        task_means=zeros,
        label_covariances=zeros,
        prior=RootPrior(1.0, columns.prior, np.eye(tasks)),
        evaluations={},
        posteriors={},
        error=np.inf,
    )


def request(state: Hierarchy) -> GradientRequest:
    """Return the request for the gradients at the present nodes."""
    length = float(np.linalg.norm(state.columns.deviations))
    if state.whitening is not None:
        length = row_length(state.observation_model.gram, state.whitening)
    covariances = (state.label_covariances * state.nodes.root).sum(axis=0)
    clipping = state.setup.clipping
    # At L·r₁ ÷ r₀ the gate begins to clip a typical residual. γ allows for clipping up to L.
    longest_row = length * max(clipping.bound / clipping.typical_norm, 1)
    return GradientRequest(
        nodes=state.nodes,
        loss=state.setup.loss.near_saddle(state.mean_scores, covariances),
        deviations=state.columns.deviations,
        whitening=state.whitening,
        bound=clipping.bound * length,
        typical_residual=clipping.typical_norm,
        count_unit=state.setup.count_unit,
        is_first=state.is_new,
        asks_for_gram=not state.has_gram,
        longest_row=longest_row if state.setup.study.privacy.noise else None,
    )


def update(state: Hierarchy, totals: Totals) -> Hierarchy:
    """Return the state that follows from the sites' answer to `request(state)`."""
    whitening = state.whitening
    is_first = state.is_new
    if "gram" in totals:
        state = _with_gram(state, totals)
    if is_first:
        state = _with_task_moments(state, totals)
    state = _with_evaluations(state, totals, whitening)
    state = _with_root_solved(state)
    if is_first:  # Its gradient was taken at zero, and the nodes' were not asked for.
        return replace(state, label_covariances=state.observation_model.gram @ state.nodes.root)
    for name in state.levels:
        state = _with_level_solved(state, name)
    return state


def with_columns(state: Hierarchy, columns: ScaledColumns, means: Floats) -> Hierarchy:
    """Return the state with further columns, whose weights start at 0.

    `means` holds the mean of every column before scaling. Until the next round measures it, the
    new columns are taken to be uncorrelated with all others.
    """
    width = columns.encoder.width
    old_width = len(state.observation_model.gram)
    nodes = Nodes(
        encoder=columns.encoder,
        scales=columns.scales,
        centre=columns.scales * means,
        root=padded(state.nodes.root, width),
        environments=padded(state.nodes.environments, width),
        population=padded(state.nodes.population, width),
    )
    gram = np.diag(columns.deviations**2)
    gram[:old_width, :old_width] = state.observation_model.gram
    variances = np.append(state.prior.relative_variances, columns.prior[old_width:])
    return replace(
        state,
        columns=columns,
        nodes=nodes,
        observation_model=state.observation_model._replace(gram=gram),
        has_gram=False,
        task_means=padded(state.task_means, width),
        label_covariances=padded(state.label_covariances, width),
        prior=state.prior._replace(relative_variances=variances),
    )


def _with_gram(state: Hierarchy, totals: Totals) -> Hierarchy:
    gram = observations.gram_of(totals["gram"], state.setup.people, state.columns.deviations)
    model = state.observation_model._replace(gram=gram)
    return replace(state, observation_model=model, has_gram=True)


def _with_task_moments(state: Hierarchy, totals: Totals) -> Hierarchy:
    """Take in what the first round says of the tasks: their correlation, people and mean rows."""
    if "outcomes" in totals:
        model = state.observation_model
        correlation = observations.correlation_of(totals["outcomes"], model.information)
        state = replace(state, observation_model=model._replace(correlation=correlation))
    if "group sizes" in totals:
        state = _with_group_sizes(state, observations.surplus_of(totals["group sizes"]))
    people = state.observation_model.information / state.setup.loss.information
    task_means = observations.task_means_of(totals["task means"], people, state.columns.deviations)
    prior = state.prior
    if (task_correlation := _task_correlation(state)) is not None:
        prior = prior._replace(factors=matrix_power(task_correlation, 1 / 2))
    return replace(state, task_means=task_means, prior=prior)


def _with_group_sizes(state: Hierarchy, surplus: Floats) -> Hierarchy:
    """Count a group whose rows differ as several people. `surplus` is blocks × tasks of them."""
    model = state.observation_model
    information = model.information + surplus.sum(axis=0) * state.setup.loss.information
    by_block = surplus.max(axis=1)
    levels = dict(state.levels)
    if environments := levels.get("environments"):
        people = environments.people + by_block
        levels["environments"] = environments._replace(people=people, labelled=people.sum())
    return replace(
        state,
        levels=levels,
        labelled=state.labelled + by_block.sum(),
        observation_model=model._replace(information=information),
    )


def _with_evaluations(state: Hierarchy, totals: Totals, whitening: Floats | None) -> Hierarchy:
    """Record the round's gradients.

    A node's is divided by its share of the people, and taken as a departure from its siblings'.
    """
    evaluations = dict(state.evaluations)
    for name in totals.keys() & {"root", *state.levels}:
        total = totals[name]
        if name == "population":  # It is summed as columns × subgroups × tasks.
            total = total._replace(value=total.value.swapaxes(0, 1))
        point = getattr(state.nodes, name)
        latest = observations.evaluation_of(total, point, whitening, state.observation_model)
        if level := state.levels.get(name):
            gradient = level.centred(latest.gradient / level.shares[:, None, None])
            latest = latest._replace(gradient=gradient)
        evaluations[name] = (*evaluations.get(name, ()), latest)
    return replace(state, evaluations=evaluations)


def _with_root_solved(state: Hierarchy) -> Hierarchy:
    """Combine the rounds, tune the prior to them, and move the root to its posterior mean."""
    model = state.observation_model
    settings = state.setup.settings
    rank = settings.rank if settings.low_rank else None

    def solve(prior: RootPrior, observation: Observation) -> Posterior:
        return root_posterior(prior.spectrum(model, observation.noise, rank), observation)

    observation, point = _observed(state, "root", partial(solve, state.prior))
    prior = tuned(state.prior, model, observation, state.columns, _task_correlation(state))
    root = solve(prior, observation)
    return replace(
        state,
        nodes=state.nodes.model_copy(update={"root": root.mean}),
        prior=prior,
        posteriors={**state.posteriors, "root": root},
        error=_remaining_error(root, point, model.gram),
    )


def _with_level_solved(state: Hierarchy, name: str) -> Hierarchy:
    """Move a level's nodes to their posterior means, in the root's bases, and centre them."""
    level = state.levels[name]
    solve = partial(
        level_posterior,
        state.posteriors["root"].spectrum,
        level=level,
        relative_variances=state.departure_variances / state.prior.variances,
    )
    observation, _ = _observed(state, name, solve)
    posterior = solve(observation)
    weights = level.centred(posterior.mean)
    if name == "population":
        weights = weights * state.nodes.population_columns[..., None]
    return replace(
        state,
        nodes=state.nodes.model_copy(update={name: weights}),
        posteriors={**state.posteriors, name: posterior},
    )


def _observed(
    state: Hierarchy, name: str, solve: Callable[[Observation], Posterior]
) -> tuple[Observation, Floats]:
    """Return Y for the root or a level, and the point that it belongs to."""
    evaluations = state.evaluations[name]
    observation, point = observations.combined(evaluations, state.observation_model, solve)
    noise = observation.noise + observations.one_more_case(state.columns)
    return observation._replace(noise=noise), point


def _task_correlation(state: Hierarchy) -> Floats | None:
    """Return Ω₀, or None if the study lets tasks share nothing."""
    if not state.setup.settings.low_rank:
        return None
    return expected_task_correlation(state.setup.study, state.observation_model)


def _remaining_error(root: Posterior, point: Floats, gram: Floats) -> float:
    """Return the error that the approximate Hessian may have left, over the error that is allowed.

    With ‖W‖² = tr(WᵀGW), the variance of the scores summed over tasks, that is

        `HESSIAN_ERROR`·‖step‖ ÷ √(E‖W − its posterior mean‖² + `NEGLIGIBLE_ERROR`²·‖W‖²).

    The step is from `point` to the posterior mean, less its part along each task's own weights.
    That part changes no ranking, and calibration sets the scale afresh. So a result below 1 says
    that the ranking has settled, and not that W is at the fixed point: the step itself may still be
    1 ÷ `HESSIAN_ERROR` times the error that is allowed.
    """
    variances = diagonal_in(root.mean, gram)
    step = root.mean - point
    along_weights = (step * (gram @ root.mean)).sum(axis=0) / (variances + ROUNDING)
    step_variance = diagonal_in(step - along_weights * root.mean, gram).sum()

    factor_norms = (root.spectrum.factors**2).sum(axis=0)
    posterior_variance = root.spectrum.eigenvalues @ (1 - root.shrinkage) @ factor_norms
    allowed = posterior_variance + constants.NEGLIGIBLE_ERROR**2 * variances.sum()
    return constants.HESSIAN_ERROR * float(np.sqrt(step_variance / allowed))
