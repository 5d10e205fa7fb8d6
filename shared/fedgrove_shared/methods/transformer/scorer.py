"""A trained network as a site's scorer, with SHAP values from `shap`."""

from typing import ClassVar

import numpy as np

from fedgrove_shared.arrays import Floats
from fedgrove_shared.extras import require_extra
from fedgrove_shared.methods.transformer.layout import BRANCH, NetworkLayout
from fedgrove_shared.model.scorer import Attribution, PairwiseScorer, Scorer
from fedgrove_shared.model.terms import Architecture, Product
from fedgrove_shared.schema import Array, Schema

STAND_INS = 16
MIN_STEPS = 64
"""At least so many subsets are tried for each row, so that few variables get several orders."""
TREND_RIDGE = 0.1


class NetworkBackground(Schema):
    trend: PairwiseScorer
    """This is the linear fit to the network's scores of all background rows."""
    stand_ins: Array
    """These rows hold evenly spaced quantiles of each variable, shuffled. None is a record."""


class NetworkScorer(Scorer):
    exact_shap: ClassVar[bool] = False

    layout: NetworkLayout
    weights: Array
    background: NetworkBackground | None = None

    def scores_by(self, values: Floats, product: Product) -> Floats:
        """Score in double precision, so that a row's score does not depend on its neighbours."""
        require_extra("transformer")
        import torch

        from fedgrove_shared.methods.transformer.network import Network, repeatable

        with repeatable() as device:
            network = Network(self.layout, device, torch.float64)
            return network.scores(self.weights, self.layout.encoder.encode(values))

    def structure(self) -> Architecture:
        layout = self.layout
        constants = {**layout.sizes.model_dump(), "tokens": layout.tokens, "branch": BRANCH}
        return Architecture(layout.encoder, layout.scales, constants, layout.shapes)

    def with_background(self, values: Floats) -> "NetworkScorer":
        values = values if len(values) else np.full((1, values.shape[1]), np.nan)
        encoder = self.layout.encoder
        x = encoder.encode(values)
        scores = self.scores(values)
        centred = x - x.mean(axis=0)
        gram = centred.T @ centred + TREND_RIDGE * np.eye(encoder.width)
        slopes = np.linalg.solve(gram, centred.T @ scores)
        offset = scores.mean(axis=0) - x.mean(axis=0) @ slopes
        trend = PairwiseScorer.linear(encoder, offset, slopes)
        places = ((np.arange(STAND_INS) + 0.5) / STAND_INS * len(values)).astype(int)
        stand_ins = np.random.default_rng(0).permuted(np.sort(values, axis=0)[places], axis=0)
        background = NetworkBackground(trend=trend.with_background(values), stand_ins=stand_ins)
        return self.model_copy(update={"background": background})

    def shap_values(self, values: Floats) -> Attribution:
        """Return the trend's exact values against every background row, plus the rest's sampled.

        SHAP values are linear in the function, so only what the trend misses needs `shap` and a
        small background. The base is the mean score of all rows. What the stand-ins get wrong
        shows in the explanation error, score − base − Σφ.
        """
        if self.background is None:
            raise ValueError("call with_background before shap_values")
        trend = self.background.trend
        stand_ins = self.background.stand_ins
        exact = trend.shap_values(values)
        if not len(values):
            return exact
        import shap

        # `shap` seeds and draws from NumPy's global generator, which is the caller's.
        callers_state = np.random.get_state()  # noqa: NPY002
        try:
            explainer = shap.PermutationExplainer(
                lambda rows: self.scores(rows) - trend.scores(rows),
                shap.maskers.Independent(np.array(stand_ins), max_samples=STAND_INS),
                seed=0,
            )
            # An order of the variables with its reverse is exact for interactions of two.
            steps = max(2 * values.shape[1] + 1, MIN_STEPS)
            rest = explainer(np.array(values), max_evals=steps, silent=True)
        finally:
            np.random.set_state(callers_state)  # noqa: NPY002
        return Attribution(exact.values + rest.values.reshape(exact.values.shape), exact.base)
