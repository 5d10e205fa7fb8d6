"""The network's sizes, and where each of its weights lies in one flat vector."""

import math
from functools import cached_property
from typing import Self

import numpy as np
from pydantic import Field, PositiveInt, model_validator

from fedgrove_shared.arrays import Flags, Floats
from fedgrove_shared.features.encoder import Encoder
from fedgrove_shared.schema import Schema
from fedgrove_shared.stages.score_moments import column_scales

MAX_WEIGHTS = 20_000_000
BRANCH = 0.3
"""This scales each residual branch. At 1, the layers swamp the linear path and slow training."""


class Sizes(Schema):
    width: PositiveInt = 16
    """The width of a token, which is a multiple of `heads`."""
    layers: int = Field(1, ge=1, le=24)
    """Encoder layers."""
    heads: PositiveInt = 2
    """Attention heads in each layer."""
    feed_forward: PositiveInt = 32
    """The width of each layer's inner network."""

    @model_validator(mode="after")
    def _heads_divide_width(self) -> Self:
        if self.width % self.heads:
            raise ValueError(f"width ({self.width}) must be a multiple of heads ({self.heads})")
        if self.layers * self.width * (4 * self.width + 2 * self.feed_forward) > MAX_WEIGHTS:
            raise ValueError(f"these sizes give more than {MAX_WEIGHTS:,} weights")
        return self


class NetworkLayout(Schema):
    """Variables become tokens, pass the encoder layers, are pooled, and meet the head MNᵀ."""

    encoder: Encoder
    sizes: Sizes
    rank: PositiveInt
    outputs: PositiveInt

    @cached_property
    def token_of_column(self) -> tuple[int, ...]:
        return tuple(np.unique(self.encoder.variables, return_inverse=True)[1].tolist())

    @property
    def tokens(self) -> int:
        return len(set(self.token_of_column))

    @property
    def scales(self) -> Floats:
        return column_scales(self.encoder, indicator=2.0)  # an even split has unit variance

    @cached_property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        """The encoder layers' weights have a leading axis of layers."""
        width = self.sizes.width
        layers = self.sizes.layers
        hidden = self.sizes.feed_forward
        return {
            "embedding": (len(self.encoder.columns), width),
            "identity": (self.tokens, width),
            "attention_in": (layers, width, 3 * width),
            "attention_out": (layers, width, width),
            "feed_in": (layers, width, hidden),
            "feed_bias": (layers, hidden),
            "feed_out": (layers, hidden, width),
            "M": (width, self.rank),
            "N": (self.outputs, self.rank),
            "bias": (self.outputs,),
        }

    @cached_property
    def lengths(self) -> tuple[int, ...]:
        return tuple(map(math.prod, self.shapes.values()))

    @property
    def penalised(self) -> Flags:
        """Return which weights are under the L2 penalty.

        A layer's inner weights have no gradient until its outputs grow. A penalty would wipe them
        out first, and leave a network that can only be linear.
        """
        inner = ("identity", "attention_in", "feed_in", "feed_bias")
        return np.repeat([name not in inner for name in self.shapes], self.lengths)

    def split(self, weights: Floats) -> dict[str, Floats]:
        parts = zip(self.shapes, np.split(weights, np.cumsum(self.lengths)[:-1]), strict=True)
        return {name: part.reshape(self.shapes[name]) for name, part in parts}

    def initial_weights(self, seed: int) -> Floats:
        """Each layer starts as the identity, so training starts from a low-rank linear model."""
        width = self.sizes.width
        deviations = {
            "embedding": 0.02,
            "identity": 0.2,
            "attention_in": width**-0.5,
            "feed_in": width**-0.5,
            "M": width**-0.5,
            "N": self.rank**-0.5,
        }
        each = np.repeat([deviations.get(name, 0.0) for name in self.shapes], self.lengths)
        return np.random.default_rng(seed).normal(0, each)
