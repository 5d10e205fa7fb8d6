"""A site's local steps: descent in the network's weights and in a and b, ascent in α."""

import numpy as np
import torch

from fedgrove_shared.arrays import Floats, Ints
from fedgrove_shared.methods.transformer.network import Network, minimax_loss

MAX_GRADIENT_NORM = 10.0
"""A batch with a positive of a very rare task would otherwise throw the local weights far."""


def shuffled_batches(rows: Ints, size: int, random: np.random.Generator) -> list[Ints]:
    """One pass over the rows, in batches of nearly equal length and at most `size`."""
    return np.array_split(random.permutation(rows), -(-len(rows) // size)) if len(rows) else []


def mean_gradient(
    network: Network,
    start: tuple[Floats, Floats],
    rows: tuple[Floats, Floats],
    shares: Floats,
    batches: list[Ints],
    rate: float,
) -> Floats:
    """The gradient in the weights, averaged over the rows of every step along the local path.

    `shares` is 2 × tasks: the negatives and the positives among all sites' training rows. The loss
    is the sum of F over tasks, scaled so that it weights their pair losses by n·p(1 − p).
    """
    weights, auxiliaries = (network.tensor(part).requires_grad_() for part in start)
    x, labels = map(network.tensor, rows)
    prevalence = shares[1] / shares.sum(axis=0).clip(1e-12)
    scale = 1 / float((prevalence * shares[0]).sum() or 1.0)
    p, total = network.tensor(prevalence), torch.zeros_like(weights)
    downhill = network.tensor(np.array([[1.0], [1.0], [-1.0]]))
    for batch in batches:
        scores = network(network.split(weights), x[batch])
        loss = minimax_loss(scores, labels[batch], auxiliaries, p).sum() * scale / len(batch)
        gradient, pull = torch.autograd.grad(loss, (weights, auxiliaries))
        with torch.no_grad():
            total += gradient * len(batch)
            weights -= rate * gradient / (gradient.norm() / MAX_GRADIENT_NORM).clamp(min=1)
            auxiliaries -= rate * downhill * pull.clamp(-MAX_GRADIENT_NORM, MAX_GRADIENT_NORM)
    return np.asarray(total.cpu() / max(sum(map(len, batches)), 1), float)
