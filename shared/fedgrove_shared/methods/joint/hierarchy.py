"""What the coordinator knows of the nodes, from round to round."""

import numpy as np

from fedgrove_shared.arrays import Floats
from fedgrove_shared.estimation.quadrature import intercept_for
from fedgrove_shared.features.description import Description
from fedgrove_shared.features.encoder import Encoder
from fedgrove_shared.features.scaling import KINDS, MIN_SPREAD, scaled_columns
from fedgrove_shared.methods.joint import constants
from fedgrove_shared.methods.joint.clipping import Clipping
from fedgrove_shared.methods.joint.interactions import Products, Screening, strongest_factors
from fedgrove_shared.methods.joint.loss import loss_at
from fedgrove_shared.methods.joint.messages import HEAD, JointModel, Loss, Response, Step
from fedgrove_shared.methods.joint.nodes import Nodes
from fedgrove_shared.methods.joint.posterior import (
    Curvature,
    Posterior,
    Prior,
    Reading,
    Spectrum,
    expected_kinship,
    matrix_power,
    node_posterior,
    root_posterior,
    tuned,
)
from fedgrove_shared.methods.joint.readings import Visit, combined, correlation_of, gram_of, widened
from fedgrove_shared.methods.joint.settings import Settings
from fedgrove_shared.privacy.statistic import Total
from fedgrove_shared.protocol.messages import Totals
from fedgrove_shared.study.definition import Study

MAX_EXPLAINED = 0.85
"""Of a label's variance, so that classes which a score separates get a finite slope."""


def gram_weight(description: Description) -> float:
    return float(np.clip(constants.GRAM_ROWS / description.rows, *constants.GRAM_WEIGHTS))


class Hierarchy:
    nodes: Nodes
    _curvature: Curvature
    _kinship: Floats
    _prior: Prior
    _spectrum: Spectrum

    def __init__(
        self,
        study: Study,
        description: Description,
        settings: Settings,
        encoder: Encoder,
        shares: dict[str, Floats],
        clipping: Clipping,
    ) -> None:
        self._study, self._description, self._settings = study, description, settings
        self.columns, self._shares = scaled_columns(encoder), shares
        self._head = HEAD * float(np.linalg.norm(self.columns.spreads))
        self._clipping, self._response = clipping, clipping.response
        shape = (encoder.width, len(study.tasks))
        self._class_gap = np.zeros(shape)
        self.nodes = Nodes(
            encoder=encoder,
            scales=self.columns.scales,
            centre=np.zeros(encoder.width),
            root=np.zeros(shape),
            **{name: np.zeros((len(own), *shape)) for name, own in shares.items()},
        )
        self._visits: dict[str, list[Visit]] = {name: [] for name in ("root", *shares)}
        self._posteriors: dict[str, Posterior] = {}
        self._whitening: Floats | None = None
        self._knows_curvature = False

    @property
    def spreads(self) -> dict[str, float]:
        return {name: own.scale for name, own in self._posteriors.items() if name != "root"}

    def request(self) -> Step:
        row_length = float(np.linalg.norm(self.columns.spreads))
        if self._whitening is not None:
            row_length = float(
                np.sqrt(np.vdot(self._whitening @ self._whitening, self._curvature.gram))
            )
        return Step(
            nodes=self.nodes,
            loss=self._loss(),
            whitening=self._whitening,
            row_length=row_length,
            bound=self._clipping.bound * row_length,
            spreads=self.columns.spreads,
            head=self._head,
            survey=not self._posteriors,
            gram_weight=0 if self._knows_curvature else gram_weight(self._description),
        )

    def screening(self, error: float) -> Screening | None:
        """None if there is no pair. A fit overshoots by about the `error` that `read` returned."""
        description, curvature = self._description, self._curvature
        factors = strongest_factors(self.columns, self.nodes.root, description)
        if len({factor.column.variable for factor in factors}) < 2:
            return None
        slope, spread = np.array(self.slope_and_spread()) / (1 + error)
        intercept = intercept_for(
            self._study.likelihood, description.moments(self._study).means, spread
        )
        return Screening(
            self.nodes,
            factors,
            curvature,
            leading=self._spectrum.projector[:, -1] / curvature.information,
            variances=self._loss().variances,
            label_gains=self._loss().label_line[1],
            line=np.array([intercept, slope]),
            has_room=self._clipping.noise < constants.ROOM_NOISE,
        )

    def widen(self, products: Products) -> None:
        """The next round measures the new columns' curvature."""
        curvature, nodes, known = self._curvature, self.nodes, len(self.nodes.root)
        encoder, means, belief, entries = products
        if not encoder.products:
            return
        self.columns = columns = scaled_columns(encoder)
        plain, scales = len(encoder.columns), columns.scales
        columns.prior[plain:] *= belief

        def padded(weights: Floats) -> Floats:
            return np.insert(weights, [known] * (encoder.width - known), 0, axis=-2)

        levels = {name: padded(getattr(nodes, name)) for name in self._visits}
        levels["root"][plain:] = np.outer(entries / scales[plain:], self._spectrum.factors[:, -1])
        centre = scales * np.r_[np.zeros(plain), means]
        self.nodes = Nodes(encoder=encoder, scales=scales, centre=centre, **levels)
        self._class_gap = padded(self._class_gap)
        variances = np.r_[self._prior.variances, columns.prior[known:]]
        self._prior = self._prior._replace(variances=variances)
        gram = np.diag(columns.spreads**2)
        gram[:known, :known] = curvature.gram
        self._curvature, self._knows_curvature = curvature._replace(gram=gram), False
        self._whiten()

    def read(self, totals: Totals) -> float:
        """Take in the answer to `request`. Returns the error that the curvature may have left."""
        survey = not self._posteriors
        if survey:
            self._begin(totals)
        elif "gram" in totals:
            gram = gram_of(totals["gram"], self.columns, self._description)
            self._curvature = self._curvature._replace(gram=gram)
        self._bound, curvature = totals["root"].bound, self._curvature
        for name in totals.keys() & self._visits.keys():
            latest = self._visit(name, totals[name])
            self._visits[name] = [*widened(self._visits[name], latest, curvature.gram), latest]

        visits = self._visits["root"]
        if not self._knows_curvature:
            self._spectrum = Spectrum(curvature, self._within_rank(), visits[-1].noise)
            latest_reading = visits[-1].reading(curvature.gram)
            self._posteriors["root"] = root_posterior(self._spectrum, latest_reading)
            self._knows_curvature = True
        reading, point = self._combined(visits, self._posteriors["root"].gains)
        self._prior = tuned(
            self._prior,
            curvature,
            reading,
            self.columns,
            self._kinship,
            share_tasks=self._settings.low_rank,
        )
        self._spectrum = spectrum = Spectrum(curvature, self._within_rank(), reading.noise)
        self._posteriors["root"] = root = root_posterior(spectrum, reading)
        found = {name: self._solve_level(name) for name in self._shares if self._visits[name]}
        self.nodes = self.nodes.model_copy(update={"root": root.weights, **found})
        if survey:
            self._class_gap = curvature.gram @ root.weights
            self._whiten()
        gap = root.weights - point
        trust = root.gains * spectrum.values[:, None]
        doubt = spectrum.values @ (1 - trust) @ (spectrum.factors**2).sum(axis=0)
        doubt += constants.NEGLIGIBLE_ERROR**2 * np.vdot(
            root.weights, curvature.gram @ root.weights
        )
        return constants.CURVATURE_ERROR * float(
            np.sqrt(np.vdot(gap, curvature.gram @ gap) / doubt)
        )

    def slope_and_spread(self) -> tuple[Floats, Floats]:
        """Of the linear predictor, were scores normal within each class (Fisher's discriminant)."""
        gram, nodes = self._curvature.gram, self.nodes
        variance = (nodes.root * (gram @ nodes.root)).sum(axis=0)
        for name, shares in self._shares.items():
            level = getattr(nodes, name)
            variance += shares @ (level * (gram @ level)).sum(axis=1)
        explained = (self._loss().variances * variance).clip(0, MAX_EXPLAINED)
        slope = np.where(
            self._loss().is_number, self._description.moments(self._study).units, 1 + explained
        )
        return slope, slope * np.sqrt(variance)

    def model(self) -> JointModel:
        spectrum, columns, clipped = self._spectrum, self.columns, np.isfinite(self._bound)
        levels = [name for name in self._shares if name in self._posteriors]
        shares = [self._shares[name].clip(1e-6) for name in levels]
        gains = [self._posteriors[name].gains for name in levels]
        variances = [
            np.tile(self._posteriors[n].variances, (len(self._shares[n]), 1)) for n in levels
        ]
        shape = self._departures()
        return JointModel(
            nodes=self.nodes,
            task_factors=spectrum.factors,
            leaf_shape=shape / (shape @ columns.spreads**2),
            response=Response(
                step=self.request(),
                bound=self._bound if clipped else None,
                basis=spectrum.basis,
                curvature=spectrum.values,
                people=max(self._description.labelled, 1),
                projector=spectrum.projector
                / (self._response * self._curvature.information)[:, None],
                gains=np.concatenate([self._posteriors["root"].gains[None], *gains]),
                shares=np.concatenate([[1.0], *shares]),
                variances=np.vstack([self._posteriors["root"].variances, *variances]),
            ),
        )

    def _begin(self, totals: Totals) -> None:
        if worth := totals.get("worth"):
            self._count_worth(worth)
        information = self._description.known * self._loss().variances
        self._curvature = Curvature(
            gram_of(totals["gram"], self.columns, self._description),
            information,
            correlation_of(totals.get("outcomes"), information),
            information * self._response,
        )
        self._kinship = (
            expected_kinship(self._study, self._curvature)
            if self._settings.low_rank
            else np.eye(len(information))
        )
        factors = matrix_power(self._kinship, 0.5)
        self._prior = Prior(self.columns.prior, np.ones(len(KINDS)), factors)

    def _whiten(self) -> None:
        if self._clipping.noise > constants.SLIGHT_NOISE:
            gram = self._curvature.gram
            ridge = 0.1 * np.trace(gram) / len(gram) * np.eye(len(gram))
            self._whitening = matrix_power(gram + ridge, -constants.WHITENING)

    def _count_worth(self, total: Total) -> None:
        """A group of rows that differ counts for more than one person."""
        surplus, description = total.value.ravel(), self._description
        surplus = surplus * (1 - total.variance / (surplus**2 + 1e-12)).clip(0) * (surplus > 0)
        labelled = max(description.labelled, 1)
        growth = 1 + surplus.sum() / labelled
        if len(shares := self._shares["environments"]):
            self._shares = self._shares | {"environments": (shares + surplus / labelled) / growth}
        classes = tuple(map(tuple, np.multiply(description.classes, growth)))
        self._description = description.model_copy(
            update={"labelled": labelled * growth, "classes": classes}
        )

    def _loss(self) -> Loss:
        """The classes' means are those that the first round showed."""
        gaps = (self._class_gap * self.nodes.root).sum(axis=0)
        return loss_at(
            gaps, self._description, self._description.moments(self._study), self._clipping
        )

    def _visit(self, name: str, total: Total) -> Visit:
        """A node's gradient is taken as a departure from that of all its siblings together."""
        gram, information = self._curvature.gram, self._curvature.information
        colour = np.eye(len(gram)) if self._whitening is None else np.linalg.inv(self._whitening)
        gradient = total.value.swapaxes(0, 1) if name == "population" else total.value
        gradient = colour @ gradient / (self._response * information)
        if name != "root":
            shares = self._shares[name].clip(1e-6)[:, None, None]
            gradient = gradient / shares
            gradient = self._centred(name, gradient * (shares > 1e-6)) * (shares > 1e-6)
        # A sample's own error is not shared with the other readings, so it counts as noise.
        sampled = (total.scale - 1) * np.median(information * self._response**2)
        noise = colour @ colour * total.variance + sampled * gram
        return Visit(getattr(self.nodes, name), gradient, noise)

    def _combined(self, visits: list[Visit], gains: Floats) -> tuple[Reading, Floats]:
        """Where few have a level or a product, one case among them outweighs the normal error.

        So the error allows for one more, half way along the column.
        """
        reading, point = combined(visits, self._curvature, self._spectrum, gains)
        sparse = [KINDS.index(kind) for kind in ("level", "missing", "product")]
        half_spans = self.columns.scales / 2 * np.isin(self.columns.kinds, sparse)
        return reading._replace(noise=reading.noise + np.diag(half_spans**2)), point

    def _solve_level(self, name: str) -> Floats:
        shares, spectrum = self._shares[name].clip(1e-6), self._spectrum
        # Nodes that share their people partly repeat each other's evidence.
        weight = 1 - self._siblings(name).diagonal().mean()

        shape, visits = self._departures() / self._prior.variances, self._visits[name]
        reading = visits[-1].reading(self._curvature.gram)
        gains = node_posterior(spectrum, reading, shares, shape, weight).gains
        reading = self._combined(visits, gains)[0]
        self._posteriors[name] = node_posterior(spectrum, reading, shares, shape, weight)
        return self._centred(name, self._posteriors[name].weights)

    def _departures(self) -> Floats:
        """The variance of a node's or a leaf's weights, up to its scale.

        Sites differ where the effects are, but also in the plain effect of a variable that has none
        on average.
        """
        squares, learned = self.columns.spreads**2, self._prior.variances
        plain = np.isin(self.columns.kinds, [KINDS.index("linear"), KINDS.index("level")])
        typical = learned @ squares / max(squares[plain].sum(), MIN_SPREAD)
        departures: Floats = (learned + plain * typical) / 2
        return departures

    def _siblings(self, name: str) -> Floats:
        """Nodes × nodes: each one's weight in the mean of those that divide the same people."""
        shares, groups = self._shares[name], self.nodes.encoder.subgroups
        attributes = np.array(
            [group.attribute for group in groups] if name == "population" else shares * 0
        )
        weights: Floats = (attributes[:, None] == attributes) * shares
        weights /= weights.sum(axis=1, keepdims=True)
        return weights

    def _centred(self, name: str, level: Floats) -> Floats:
        """So that the root stays the average person's."""
        centred = level - np.tensordot(self._siblings(name), level, 1)
        return (
            centred * self.nodes.population_columns[..., None] if name == "population" else centred
        )

    def _within_rank(self) -> Prior:
        factors, rank = self._prior.factors, self._settings.rank
        if rank is None or not self._settings.low_rank:
            return self._prior
        left, sizes, _ = np.linalg.svd(factors)
        return self._prior._replace(factors=(left * sizes)[:, :rank])
