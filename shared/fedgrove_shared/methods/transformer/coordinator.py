"""`transformer`: a Transformer encoder under the low-rank minimax AUC head.

In a round, each site takes local steps from the shared weights and returns its mean gradient along
them, with the class sums of its scores. The coordinator adds the penalties' gradients, takes one
Adam step, and sets a, b and α to their closed forms. One fold is never trained on: it decides when
to stop, and then calibrates.
"""

from dataclasses import dataclass, field
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from fedgrove_shared.arrays import Flags, Floats
from fedgrove_shared.errors import UserError
from fedgrove_shared.estimation.auc_loss import Auxiliaries
from fedgrove_shared.features.description import Description
from fedgrove_shared.features.design import design_encoder
from fedgrove_shared.features.encoder import Encoder
from fedgrove_shared.methods.low_rank_auc.objective import Factors, pair_loss, rank_penalty_gradient
from fedgrove_shared.methods.transformer.layout import NetworkLayout
from fedgrove_shared.methods.transformer.messages import TrainedNetwork, TrainLocally
from fedgrove_shared.methods.transformer.settings import Settings
from fedgrove_shared.protocol.messages import Federation
from fedgrove_shared.stages.method import Allowance, Fit
from fedgrove_shared.stages.score_moments import first_guess
from fedgrove_shared.stages.site_data import FOLDS
from fedgrove_shared.study.definition import Study

ADAM_DECAYS = (0.7, 0.99)
"""There is less momentum than usual, since a run takes tens of steps and not thousands."""


class _Scores(NamedTuple):
    """These are moments of some rows' scores. Counts and means are 2 × tasks, negatives first."""

    counts: Floats
    means: Floats
    variance_sum: Floats
    """This is the sum of the two classes' variances, for each task."""

    @classmethod
    def from_sums(cls, sums: Floats) -> "_Scores":
        means, squares = sums[1:] / sums[0].clip(1)
        return cls(sums[0], means, (squares - means**2).clip(0).sum(axis=0))

    @property
    def paired(self) -> Flags:
        has_both: Flags = self.counts.min(axis=0) > 0.5
        return has_both


def layout_for(study: Study, encoder: Encoder, settings: Settings, outputs: int) -> NetworkLayout:
    if not encoder.columns:
        raise UserError(f"No variable of {study.name} varies among enough records to learn from.")
    rank = min(settings.rank or outputs, outputs, settings.width)
    return NetworkLayout(
        encoder=Encoder(columns=encoder.columns), sizes=settings.sizes, rank=rank, outputs=outputs
    )


def fit(
    federation: Federation, description: Description, settings: Settings, allowance: Allowance
) -> Fit:
    study = federation.plan.study
    encoder = design_encoder(study, description)
    layout = layout_for(study, encoder, settings, len(study.tasks))
    weights = layout.initial_weights(settings.seed)
    auxiliaries = np.zeros((3, layout.outputs))
    shares = np.array(description.classes).T.clip(1) / max(description.labelled, 1)
    adam = _Adam(len(weights), settings.learning_rate)
    stopping = EarlyStopping[Floats](settings.patience)
    for epoch in range(1, settings.max_rounds + 1):
        sums = federation.ask(
            TrainLocally(
                epoch=epoch,
                layout=layout,
                weights=weights,
                auxiliaries=auxiliaries,
                shares=shares,
            ),
            0,
        )
        training, held_out = map(_Scores.from_sums, sums["scores"].value)
        stopping.record(_validation_loss(training, held_out), weights)
        if stopping.stalled:
            break
        rows = sums["rows"].value
        gradient = sums["gradient"].value / rows + _penalty_gradient(layout, weights, settings)
        weights = weights - adam.step(gradient)
        auxiliaries = np.array(Auxiliaries.at_saddle(training.means))
        shares = training.counts / rows

    # One fold is a noisy judge, and the ranking still improves once the loss is level.
    weights = np.mean(stopping.since_best, axis=0)
    prevalence = description.prevalence
    gap = np.diff(training.means, axis=0)[0] * training.paired
    variance = training.variance_sum / 2 + prevalence * (1 - prevalence) * gap**2
    guess = first_guess(prevalence, gap, variance, training.means[0] + prevalence * gap)
    return Fit(
        parameters=TrainedNetwork(layout=layout, weights=weights),
        converged=stopping.stalled,
        **guess._asdict(),
        progress=tuple(stopping.losses),
        progress_name="pair loss on the held-out fold",
        chosen={"best round": stopping.best_step, "rank": layout.rank, "weights": len(weights)},
        held_out_share=1 / FOLDS,
        slope_prior_scale=2.0,
    )


def _validation_loss(training: _Scores, held_out: _Scores) -> float:
    """Return the tasks' mean pair loss, in which each weighs n·p(1 − p) as it does in training."""
    tasks = training.paired & held_out.paired
    if not tasks.any():
        raise UserError(
            "transformer has too little to learn from: no outcome has both of its classes in the "
            "training folds and in the held-out fold. Label more records."
        )
    losses = pair_loss(held_out.means, held_out.variance_sum)[tasks]
    counts = training.counts[:, tasks]
    return float(np.average(losses, weights=counts.prod(axis=0) / counts.sum(axis=0)))


def _penalty_gradient(layout: NetworkLayout, weights: Floats, settings: Settings) -> Floats:
    """Return the gradient of l2/2·‖penalised weights‖² + low_rank·(‖M‖²/2 + ‖N‖²/2 − ‖MNᵀ‖)."""
    gradient = settings.l2 * weights * layout.penalised
    parts = layout.split(weights)
    views = layout.split(gradient)
    of_rank_penalty = rank_penalty_gradient(Factors(parts["M"], parts["N"]))
    views["M"] += settings.low_rank * of_rank_penalty.features
    views["N"] += settings.low_rank * of_rank_penalty.tasks
    return gradient


class _Adam:
    """This is Adam (Kingma and Ba, 2015) in NumPy, so that the coordinator need not load torch."""

    def __init__(self, size: int, rate: float) -> None:
        self._moments = np.zeros((2, size))
        self._rate = rate
        self._steps = 0

    def step(self, gradient: Floats) -> Floats:
        self._steps += 1
        decays = np.array(ADAM_DECAYS)[:, None]
        self._moments = decays * self._moments + (1 - decays) * np.array([gradient, gradient**2])
        mean, square = self._moments / (1 - decays**self._steps)
        step: Floats = self._rate * mean / (np.sqrt(square) + 1e-8)
        return step


MIN_GAIN = 1e-4

State = TypeVar("State")


@dataclass
class EarlyStopping(Generic[State]):
    """Training has stalled once the validation loss has not fallen for `patience` steps."""

    patience: int
    since_best: list[State] = field(default_factory=list)
    """This holds the state with the least validation loss, and then each later one."""
    best_step: int = 0
    losses: list[float] = field(default_factory=list)

    def record(self, loss: float, state: State) -> None:
        self.losses.append(loss)
        if len(self.losses) == 1 or loss < self.losses[self.best_step - 1] - MIN_GAIN:
            self.since_best = []
            self.best_step = len(self.losses)
        self.since_best.append(state)

    @property
    def stalled(self) -> bool:
        return len(self.losses) - self.best_step >= self.patience
