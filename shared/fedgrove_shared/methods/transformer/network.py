"""The network as a function of its flat weights, its minimax AUC loss, and a site's steps on it."""

import math
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import layer_norm, scaled_dot_product_attention

from fedgrove_shared.arrays import Floats, Ints
from fedgrove_shared.methods.transformer.layout import BRANCH, NetworkLayout

CHUNK_NUMBERS = 1 << 19
"""Scoring takes as many rows at once as keeps a layer's activations about this size."""

_SETTINGS = threading.RLock()
"""torch's settings are shared by all threads, and a large table is scored on several."""


@contextmanager
def repeatable() -> Iterator[torch.device]:
    """Yield the device to use, set so that a site that is asked again gives the same answer."""
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")  # cuBLAS's repeatable mode
    with _SETTINGS:
        threads = torch.get_num_threads()
        torch.set_num_threads(1)  # threads share each sum, so their number changes the last bits
        try:
            # The other kernels are for GPUs, and add up their gradients in no fixed order.
            with sdpa_kernel([SDPBackend.FLASH_ATTENTION, SDPBackend.MATH]):
                yield torch.device("cuda" if torch.cuda.is_available() else "cpu")
        finally:
            torch.set_num_threads(threads)


class Network:
    """This is a pre-norm encoder (Vaswani and others, 2017), with a token for each variable."""

    def __init__(
        self, layout: NetworkLayout, device: torch.device, dtype: torch.dtype = torch.float32
    ):
        self.layout = layout
        self._device = device
        self._dtype = dtype
        owners = np.arange(layout.tokens) == np.array(layout.token_of_column)[:, None]
        self._column_to_token = self.tensor(owners * layout.scales[:, None])

    def tensor(self, array: Floats) -> Tensor:
        return torch.tensor(array, dtype=self._dtype, device=self._device)

    def split(self, weights: Tensor) -> dict[str, Tensor]:
        parts = zip(self.layout.shapes, weights.split_with_sizes(self.layout.lengths), strict=True)
        return {name: part.view(self.layout.shapes[name]) for name, part in parts}

    def __call__(self, parts: dict[str, Tensor], x: Tensor) -> Tensor:
        """Return rows × outputs, from rows × encoded columns."""
        sizes = self.layout.sizes
        rows = len(x)
        tokens = self.layout.tokens
        embedding = self._column_to_token[:, :, None] * parts["embedding"][:, None]
        state = (x @ embedding.flatten(1)).view(rows, tokens, sizes.width)
        for layer in range(sizes.layers):
            mixed = self._normed(state, parts) @ parts["attention_in"][layer]
            by_head = mixed.view(rows, tokens, 3, sizes.heads, sizes.width // sizes.heads)
            query, key, value = by_head.permute(2, 0, 3, 1, 4)
            attended = scaled_dot_product_attention(query, key, value).transpose(1, 2).flatten(2)
            state = state + attended @ parts["attention_out"][layer] * BRANCH
            hidden = (
                self._normed(state, parts) @ parts["feed_in"][layer] + parts["feed_bias"][layer]
            )
            state = state + hidden.relu() @ parts["feed_out"][layer] * BRANCH
        pooled: Tensor = state.sum(dim=1) * tokens**-0.5
        return pooled @ parts["M"] @ parts["N"].T + parts["bias"]

    def scores(self, weights: Floats, x: Floats) -> Floats:
        sizes = self.layout.sizes
        tokens = self.layout.tokens
        widest = tokens * max(3 * sizes.width, sizes.feed_forward, sizes.heads * tokens)
        with torch.inference_mode():
            parts = self.split(self.tensor(weights))
            chunks = torch.split(self.tensor(x), max(CHUNK_NUMBERS // widest, 16))
            return np.asarray(torch.cat([self(parts, chunk) for chunk in chunks]).cpu(), float)

    def _normed(self, state: Tensor, parts: dict[str, Tensor]) -> Tensor:
        """A layer also sees which variable each token is."""
        return layer_norm(state + parts["identity"], state.shape[-1:])


def minimax_loss(scores: Tensor, labels: Tensor, auxiliaries: Tensor, prevalence: Tensor) -> Tensor:
    """Return the paper's F, as rows × tasks. `auxiliaries` stacks a, b and α.

    For a row with score s and label y, in a task with prevalence p (Ying, Wen and Lyu, 2016),

        F = y(1 − p)(s − a)² + (1 − y)p(s − b)² + 2(1 + α)(p − y)s − p(1 − p)α².

    Each task has its own prevalence, over all sites. A blank label adds nothing. No term divides
    by a count in the batch, so every batch has a finite loss.
    """
    a, b, alpha = auxiliaries
    negative = (labels == 0) * prevalence
    positive = (labels == 1) * (1 - prevalence)
    terms: Tensor = (
        positive * (scores - a) ** 2
        + negative * (scores - b) ** 2
        + 2 * (1 + alpha) * (negative - positive) * scores
        - ~labels.isnan() * prevalence * (1 - prevalence) * alpha**2
    )
    return terms


MAX_GRADIENT_NORM = 10.0
"""A batch with a positive of a very rare task would otherwise throw the local weights far."""


def shuffled_batches(rows: Ints, size: int, random: np.random.Generator) -> list[Ints]:
    """Return one pass over the rows, in batches of nearly equal length and at most `size`."""
    return (
        np.array_split(random.permutation(rows), math.ceil(len(rows) / size)) if len(rows) else []
    )


def mean_gradient(
    network: Network,
    start: tuple[Floats, Floats],
    rows: tuple[Floats, Floats],
    shares: Floats,
    batches: list[Ints],
    rate: float,
) -> Floats:
    """Step down in the weights, a and b, and up in α. Return the weights' mean gradient.

    `shares` is 2 × tasks: the negatives and the positives among all sites' training rows. The loss
    is the sum of F over tasks, scaled so that it weights their pair losses by n·p(1 − p).
    """
    weights, auxiliaries = (network.tensor(part).requires_grad_() for part in start)
    x, labels = map(network.tensor, rows)
    prevalence = shares[1] / shares.sum(axis=0).clip(1e-12)
    scale = 1 / float((prevalence * shares[0]).sum() or 1.0)
    p = network.tensor(prevalence)
    total = torch.zeros_like(weights)
    downhill = network.tensor(np.array([[1.0], [1.0], [-1.0]]))
    for batch in batches:
        scores = network(network.split(weights), x[batch])
        loss = minimax_loss(scores, labels[batch], auxiliaries, p).sum() * scale / len(batch)
        gradient, auxiliary_gradient = torch.autograd.grad(loss, (weights, auxiliaries))
        with torch.no_grad():
            total += gradient * len(batch)
            weights -= rate * gradient / (gradient.norm() / MAX_GRADIENT_NORM).clamp(min=1)
            auxiliaries -= (
                rate * downhill * auxiliary_gradient.clamp(-MAX_GRADIENT_NORM, MAX_GRADIENT_NORM)
            )
    return np.asarray(total.cpu() / max(sum(map(len, batches)), 1), float)
