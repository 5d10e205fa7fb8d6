"""The site's side of `transformer`."""

import numpy as np

from fedgrove_shared.arrays import Floats
from fedgrove_shared.methods.transformer.messages import HELD_OUT_FOLD, TrainedNetwork, TrainLocally
from fedgrove_shared.methods.transformer.scorer import NetworkScorer
from fedgrove_shared.methods.transformer.settings import settings_in
from fedgrove_shared.privacy.contribution import Unbounded
from fedgrove_shared.stages.method import SitePart
from fedgrove_shared.stages.site_data import SiteData
from fedgrove_shared.stages.stage import Contributions


def train_locally(request: TrainLocally, data: SiteData) -> Contributions:
    from fedgrove_shared.methods.transformer.network import (
        Network,
        mean_gradient,
        repeatable,
        shuffled_batches,
    )

    settings = settings_in(data.study)
    x = data.design(request.layout.encoder)
    labels = data.labelled.labels
    training = data.labelled.folds != HELD_OUT_FOLD
    random = np.random.default_rng([data.seed, request.epoch])
    batches = [
        batch
        for _ in range(settings.local_epochs)
        for batch in shuffled_batches(np.flatnonzero(training), settings.batch_size, random)
    ]
    with repeatable() as device:
        network = Network(request.layout, device)
        scores = network.scores(request.weights, x)
        gradient = mean_gradient(
            network,
            start=(request.weights, request.auxiliaries),
            rows=(x, labels),
            shares=request.shares,
            batches=batches,
            rate=settings.local_rate,
        )
    yield "gradient", Unbounded(gradient * training.sum())
    yield "rows", Unbounded(np.array([training.sum()], float))
    parts = [_class_sums(scores[rows], labels[rows]) for rows in (training, ~training)]
    yield "scores", Unbounded(np.array(parts))


def _class_sums(scores: Floats, labels: Floats) -> Floats:
    """Return the sums of the scores' powers 0, 1 and 2, as 3 × classes × tasks."""
    classes = np.array([labels == 0, labels == 1])
    return np.array([(classes * scores**power).sum(axis=1) for power in range(3)])


def public(model: TrainedNetwork, environment: int | None = None) -> NetworkScorer:
    return NetworkScorer(layout=model.layout, weights=model.weights)


def held_out(model: TrainedNetwork, data: SiteData) -> Floats:
    """Only the fold that moved no weight has a score."""
    rows = data.labelled
    scores = np.full(rows.labels.shape, np.nan)
    unseen = rows.folds == HELD_OUT_FOLD
    scores[unseen] = public(model).scores(rows.values[unseen])
    return scores


SITE = SitePart(
    TrainedNetwork,
    NetworkScorer,
    {TrainLocally: train_locally},
    public,
    held_out,
)
