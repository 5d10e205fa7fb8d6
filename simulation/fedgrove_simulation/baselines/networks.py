"""The networks that the second paper compares with, trained on pooled rows with cross-entropy.

They take their sizes, batch size, L2 weight and patience from `[model.transformer]`, and share
that method's columns and its held-out fold.
"""

from collections.abc import Callable, Mapping

import numpy as np
import torch
from scipy.special import softmax
from torch import Tensor, nn

from fedgrove_client.tables.rows import Rows
from fedgrove_shared.arrays import Floats
from fedgrove_shared.errors import UserError
from fedgrove_shared.methods.transformer.coordinator import EarlyStopping, layout_for
from fedgrove_shared.methods.transformer.layout import NetworkLayout
from fedgrove_shared.methods.transformer.messages import HELD_OUT_FOLD
from fedgrove_shared.methods.transformer.network import Network, repeatable, shuffled_batches
from fedgrove_shared.methods.transformer.settings import settings_in
from fedgrove_shared.stages.score_moments import column_scales
from fedgrove_shared.study.definition import Study
from fedgrove_simulation.baselines.levels import at_least, level_counts
from fedgrove_simulation.baselines.pooled_rows import concatenate, exact_encoder

LEARNING_RATE = 0.001
SHARED_WIDTH = 256
CHUNK_ROWS = 256
BLANK = -1

OnEpoch = Callable[[Callable[[Floats], Floats]], None]
"""Given, after each epoch, a function from rows of `Rows.values` to rows × tasks."""


def single_task_transformer(
    study: Study, sites: Mapping[str, Rows], seed: int
) -> dict[str, Floats]:
    trainer = _Trainer(study, sites, seed)
    each = [trainer.fit(_Transformer, [outcome]) for outcome in range(len(study.outcomes))]
    return {name: np.hstack([fit(rows.values) for fit in each]) for name, rows in sites.items()}


def shared_layers(
    study: Study, sites: Mapping[str, Rows], seed: int, on_epoch: OnEpoch | None = None
) -> dict[str, Floats]:
    return _Trainer(study, sites, seed).multi_task(_SharedLayers, on_epoch)


def nc_cmtl(
    study: Study, sites: Mapping[str, Rows], seed: int, on_epoch: OnEpoch | None = None
) -> dict[str, Floats]:
    """A reconstruction: the paper names this method, but does not describe it."""
    return _Trainer(study, sites, seed).multi_task(_NonConvexLowRank, on_epoch)


class _Model(nn.Module):
    def __init__(self, layout: NetworkLayout, device: torch.device, seed: int) -> None:
        super().__init__()

    def squared_norm(self) -> Tensor:
        return torch.stack([weights.square().sum() for weights in self.parameters()]).sum()

    def rank_penalty(self) -> Tensor | float:
        return 0.0


class _Transformer(_Model):
    def __init__(self, layout: NetworkLayout, device: torch.device, seed: int) -> None:
        super().__init__(layout, device, seed)
        self.network = Network(layout, device)
        self.weights = nn.Parameter(self.network.tensor(layout.initial_weights(seed)))
        self.penalised = torch.tensor(layout.penalised, device=device)

    def squared_norm(self) -> Tensor:
        return (self.weights * self.penalised).square().sum()

    def forward(self, x: Tensor) -> Tensor:
        return self.network(self.network.split(self.weights), x)


class _NonConvexLowRank(_Transformer):
    def rank_penalty(self) -> Tensor:
        """Σ log(1 + σ) over the singular values of the head."""
        parts = self.network.split(self.weights)
        penalty: Tensor = torch.linalg.svdvals(parts["M"] @ parts["N"].T).log1p().sum()
        return penalty


class _SharedLayers(_Model):
    def __init__(self, layout: NetworkLayout, device: torch.device, seed: int) -> None:
        super().__init__(layout, device, seed)
        self.scales = torch.tensor(column_scales(layout.encoder), device=device).float()
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            layers: list[nn.Module] = []
            for inputs in (len(self.scales), SHARED_WIDTH, SHARED_WIDTH):
                layers += [nn.Linear(inputs, SHARED_WIDTH), nn.ReLU()]
            self.layers = nn.Sequential(*layers, nn.Linear(SHARED_WIDTH, layout.outputs)).to(device)

    def forward(self, x: Tensor) -> Tensor:
        logits: Tensor = self.layers(x * self.scales)
        return logits


class _Trainer:
    def __init__(self, study: Study, sites: Mapping[str, Rows], seed: int) -> None:
        self._study = study
        self._sites = sites
        self._seed = seed
        self._settings = settings_in(study)
        self._rows = concatenate(sites)[0]
        self._encoder = exact_encoder(study, sites)

    def multi_task(self, kind: type[_Model], on_epoch: OnEpoch | None) -> dict[str, Floats]:
        predict = self.fit(kind, list(range(len(self._study.outcomes))), on_epoch)
        return {name: predict(rows.values) for name, rows in self._sites.items()}

    def fit(
        self, kind: type[_Model], outcomes: list[int], on_epoch: OnEpoch | None = None
    ) -> Callable[[Floats], Floats]:
        settings = self._settings
        levels = [level_counts(self._study)[k] for k in outcomes]
        layout = layout_for(self._study, self._encoder, settings, sum(levels))
        truth = self._rows.outcomes[:, outcomes]
        labelled = ~np.isnan(truth).all(axis=1)
        held_out = self._rows.folds == HELD_OUT_FOLD
        training, validation = (np.flatnonzero(labelled & rows) for rows in (~held_out, held_out))
        if not (len(training) and len(validation)):
            names = ", ".join(list(self._study.outcomes)[k] for k in outcomes)
            raise UserError(f"Too few records have {names} to train a network and validate it.")

        with repeatable() as device:
            model = kind(layout, device, self._seed)
            classes = torch.tensor(np.nan_to_num(truth, nan=BLANK), device=device).long()

            def encoded(values: Floats) -> Tensor:
                return torch.tensor(self._encoder.encode(values), device=device).float()

            @torch.no_grad()
            def logits_of(x: Tensor) -> Tensor:
                return torch.cat([model(chunk) for chunk in torch.split(x, CHUNK_ROWS)])

            def predict(values: Floats) -> Floats:
                blocks = torch.split(logits_of(encoded(values)).cpu().double(), levels, dim=1)
                return np.hstack([at_least(softmax(block.numpy(), axis=1)) for block in blocks])

            x = encoded(self._rows.values)
            random = np.random.default_rng(self._seed)
            adam = torch.optim.Adam(model.parameters(), LEARNING_RATE)
            stopping = EarlyStopping[dict[str, Tensor]](settings.patience)
            while not stopping.stalled and len(stopping.losses) < settings.max_rounds:
                for batch in shuffled_batches(training, settings.batch_size, random):
                    loss = _cross_entropy(model(x[batch]), classes[batch], levels)
                    loss += settings.l2 / 2 * model.squared_norm()
                    adam.zero_grad()
                    torch.autograd.backward(loss + settings.low_rank * model.rank_penalty())
                    adam.step()
                loss = _cross_entropy(logits_of(x[validation]), classes[validation], levels)
                stopping.record(float(loss), {k: v.clone() for k, v in model.state_dict().items()})
                if on_epoch:
                    on_epoch(predict)
            model.load_state_dict(stopping.since_best[0])
        return predict


def _cross_entropy(logits: Tensor, classes: Tensor, levels: list[int]) -> Tensor:
    """Summed over outcomes, and averaged over rows."""
    losses = [
        nn.functional.cross_entropy(block, truth, ignore_index=BLANK, reduction="sum")
        for block, truth in zip(torch.split(logits, levels, dim=1), classes.T, strict=True)
    ]
    return torch.stack(losses).sum() / len(logits)
