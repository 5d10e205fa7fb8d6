"""The regression model of each type of outcome, and the means that it predicts."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import ClassVar, NamedTuple

import numpy as np

from fedgrove_server.explore.follow_up import followed, outcome_values, refuse_start_stop
from fedgrove_server.explore.support import Scope, Standing
from fedgrove_shared.arrays import Flags, Floats
from fedgrove_shared.estimation import life_table
from fedgrove_shared.estimation.likelihoods import BERNOULLI, GAUSSIAN, POISSON, Likelihood
from fedgrove_shared.estimation.weighted import (
    GeneralisedLinear,
    ProportionalOdds,
    WeightedFit,
    WeightedModel,
)
from fedgrove_shared.estimation.weighted_survival import Cox, incidence_from_hazards
from fedgrove_shared.outcomes.ordinal import OrdinalOutcome
from fedgrove_shared.outcomes.survival import SurvivalOutcome
from fedgrove_shared.synopsis.cohort import Cohort

COX_ATTENUATION = 0.2
"""This is measured by `benchmarks/synopsis_coverage.py attenuation`."""

Fitter = Callable[[WeightedModel], WeightedFit]
Predictor = Callable[[Floats, Floats], tuple[Floats, Floats]]
"""Given rows × columns and a share for each row, this returns rows × targets of the predicted mean.
It also returns rows × targets of each row's influence, through the fit, on Σ share·mean."""


class Target(NamedTuple):
    """This is a mean that a model predicts, or an intercept that it has."""

    name: str
    title: str
    standing: Standing = Standing.SOUND


class OutcomeModel(ABC):
    """This is one outcome in the rows of a cohort, all of which have it."""

    ratio: ClassVar[str | None]
    """This names the exponential of a coefficient, if that has a meaning."""
    quantity: ClassVar[str] = "risk"
    """This names the mean that is standardised."""
    has_common_ratio: ClassVar[bool] = False
    """This says whether a trial would report `ratio` itself as the effect."""

    def __init__(self, name: str, cohort: Cohort, scope: Scope) -> None:
        self.name = name
        self.cohort = cohort
        self.scope = scope
        self.outcome = scope.study.outcomes[name]
        self.label = self.outcome.label or name
        self.values = outcome_values(cohort, scope.study, name)

    @abstractmethod
    def on(self, x: Floats) -> WeightedModel:
        """Return the likelihood, given rows × columns with no intercept's."""

    @abstractmethod
    def predictor(self, x: Floats, fit: WeightedFit, fitter: Fitter) -> Predictor:
        """Return the predictor of `targets`. `fitter` fits any further model that it needs."""

    @property
    @abstractmethod
    def classes(self) -> dict[str, Flags]:
        """Return the kinds of people without whom there is nothing to fit, by their description."""

    @property
    def intercepts(self) -> list[Target]:
        return [Target("(intercept)", "(intercept)")]

    @property
    def targets(self) -> list[Target]:
        return [Target(self.name, self.label)]

    @property
    def sizes(self) -> Floats:
        """Return how much each row counts in a standardised mean, beside its weight."""
        return np.ones(len(self.values))

    @property
    def unit(self) -> float:
        """Return the coefficient that is as large an effect as 1 on the scale of log-odds."""
        return 1

    @property
    def events(self) -> float | None:
        return None

    def attenuation(self, linear: Floats) -> float:
        """Return the share by which sums of pairs alone understate these linear predictors."""
        return 0


class _Generalised(OutcomeModel):
    likelihood: ClassVar[Likelihood]

    def on(self, x: Floats) -> WeightedModel:
        labels = self.values[:, 0] / self.sizes
        with_intercept = np.insert(x, 0, 1, axis=1)
        return GeneralisedLinear(
            self.likelihood, with_intercept, labels, self.sizes, self.cohort.weights
        )

    def predictor(self, x: Floats, fit: WeightedFit, fitter: Fitter) -> Predictor:
        return _linear_predictor(self.likelihood, fit, intercepts=1)


class Logistic(_Generalised):
    ratio = "odds_ratio"
    likelihood = BERNOULLI

    @property
    def classes(self) -> dict[str, Flags]:
        happened = self.values[:, 0] == 1
        return {f"{self.name} = yes": happened, f"{self.name} = no": ~happened}

    @property
    def events(self) -> float:
        return float(self.cohort.weights @ self.values[:, 0])


class Linear(_Generalised):
    ratio = None
    quantity = "mean"
    likelihood = GAUSSIAN

    @property
    def classes(self) -> dict[str, Flags]:
        distinct, positions = np.unique(self.values[:, 0], return_inverse=True)
        commonest = distinct[np.bincount(positions, self.cohort.weights).argmax()]
        return {f"any {self.name} but the commonest": self.values[:, 0] != commonest}

    @property
    def unit(self) -> float:
        variance = np.cov(self.values[:, 0], aweights=self.cohort.weights, ddof=0)
        return float(GAUSSIAN.unit(variance))


class PoissonRate(_Generalised):
    """A rate is standardised over the people's time at risk."""

    ratio = "rate_ratio"
    quantity = "rate"
    likelihood = POISSON

    @property
    def classes(self) -> dict[str, Flags]:
        return {f"{self.name} above 0": self.values[:, 0] > 0}

    @property
    def sizes(self) -> Floats:
        return self.outcome.label_sizes(self.values)[:, 0]

    @property
    def events(self) -> float:
        return float(self.cohort.weights @ self.values[:, 0])


class Ordered(OutcomeModel):
    """An odds ratio above 1 favours the higher levels. An empty level has no intercept."""

    ratio = "odds_ratio"
    has_common_ratio = True
    outcome: OrdinalOutcome

    def on(self, x: Floats) -> WeightedModel:
        _, ranks = np.unique(self.values[:, 0], return_inverse=True)
        return ProportionalOdds(x, ranks, self.cohort.weights, int(ranks.max()))

    def predictor(self, x: Floats, fit: WeightedFit, fitter: Fitter) -> Predictor:
        return _linear_predictor(BERNOULLI, fit, len(self.intercepts))

    @property
    def classes(self) -> dict[str, Flags]:
        levels = self.values[:, 0]
        commonest = np.bincount(levels.astype(int), self.cohort.weights).argmax()
        return {f"any {self.name} but the commonest": levels != commonest}

    @property
    def intercepts(self) -> list[Target]:
        return [target._replace(name=f"(intercept) {target.name}") for target in self.targets]

    @property
    def targets(self) -> list[Target]:
        """Return the chance of reaching each level, which rests on it and on the level below."""
        tasks = self.outcome.tasks(self.name)
        present = np.unique(self.values[:, 0]).astype(int).tolist()
        standings = [self.scope.cell_standing(self.cohort, {self.name: level}) for level in present]
        return [
            Target(tasks[level - 1].name, tasks[level - 1].title, max(standings[rank : rank + 2]))
            for rank, level in enumerate(present[1:])
        ]


class ProportionalHazards(OutcomeModel):
    """With a competing event the hazard is cause-specific, and a risk needs that event's model too.

    The risk is then the cumulative incidence of Benichou and Gail (1990).
    """

    ratio = "hazard_ratio"
    has_common_ratio = True
    outcome: SurvivalOutcome

    def __init__(self, name: str, cohort: Cohort, scope: Scope) -> None:
        refuse_start_stop(scope.study, name)
        super().__init__(name, cohort, scope)
        self.spells = self.outcome.spells(self.values)
        self.times = followed(self.outcome, self.spells, cohort).times

    def on(self, x: Floats) -> Cox:
        return Cox(x, self.spells, self.cohort.weights)

    def predictor(self, x: Floats, fit: WeightedFit, fitter: Fitter) -> Predictor:
        causes = [(self.on(x), fit)]
        if (self.spells.status == life_table.COMPETING).any():
            competing = Cox(x, self.spells, self.cohort.weights, life_table.COMPETING)
            causes.append((competing, fitter(competing)))
        return _RiskPredictor(causes, self.times, self.outcome.horizons)

    @property
    def classes(self) -> dict[str, Flags]:
        return {f"{self.outcome.event} = yes": self.spells.status == life_table.EVENT}

    @property
    def intercepts(self) -> list[Target]:
        return []

    @property
    def targets(self) -> list[Target]:
        start = f" from {self.outcome.time_words(self.times[0])}" if self.times[:1].any() else ""
        return [
            Target(
                life_table.named(self.name, horizon),
                f"{self.label}{start} by {self.outcome.time_words(horizon)}",
                Standing.SOUND if horizon in self.times[1:] else Standing.NOT_FOLLOWED,
            )
            for horizon in self.outcome.horizons
        ]

    @property
    def events(self) -> float:
        return float(self.cohort.weights @ (self.spells.status == life_table.EVENT))

    def attenuation(self, linear: Floats) -> float:
        """Return a multiple of the mean of H·η², for the cumulative hazard H and the predictor η.

        The likelihood has the term H·exp(η), whose part in η² joins the time to two features at
        once. The mean of H is the share of people who have the event.
        """
        variance = float(np.cov(linear, aweights=self.cohort.weights, ddof=0))
        return COX_ATTENUATION * variance * self.events / float(self.cohort.weights.sum())


MODELS: dict[str, type[OutcomeModel]] = {
    "binary": Logistic,
    "ordinal": Ordered,
    "number": Linear,
    "count": PoissonRate,
    "survival": ProportionalHazards,
}


def _linear_predictor(likelihood: Likelihood, fit: WeightedFit, intercepts: int) -> Predictor:
    """Return the predictor of μ(α_k + x·β) for each intercept. Its derivative is V(μ)·(1, x)."""

    def predict(x: Floats, shares: Floats) -> tuple[Floats, Floats]:
        linear = fit.parameters[:intercepts] + (x @ fit.parameters[intercepts:])[:, None]
        means = likelihood.mean(linear)
        slopes = shares[:, None] * likelihood.variance(means)
        gradient = np.vstack([np.diag(slopes.sum(axis=0)), x.T @ slopes])
        return means, fit.influence @ gradient

    return predict


class _RiskPredictor:
    """This predicts the risk by each horizon. A row's hazard is r times the baseline's."""

    def __init__(
        self, causes: list[tuple[Cox, WeightedFit]], times: Floats, horizons: tuple[float, ...]
    ) -> None:
        self._fits = [fit for _, fit in causes]
        self._baselines = [
            cox.baseline(fit.parameters, fit.influence, times) for cox, fit in causes
        ]
        self._cells = [int((times[1:] <= horizon).sum()) for horizon in horizons]

    def __call__(self, x: Floats, shares: Floats) -> tuple[Floats, Floats]:
        relative = [POISSON.mean(x @ fit.parameters) for fit in self._fits]
        hazards = [
            np.outer(r, base) for r, (base, _) in zip(relative, self._baselines, strict=True)
        ]
        incidence, slopes = incidence_from_hazards(np.array(hazards))
        risks = np.insert(incidence, 0, 0, axis=1)[:, self._cells]

        influence = np.zeros((len(self._fits[0].influence), len(self._cells)))
        for cause, (fit, (base, moves)) in enumerate(zip(self._fits, self._baselines, strict=True)):
            amounts = shares * relative[cause]
            for horizon, cells in enumerate(self._cells):
                derivatives = slopes[cause, :, :cells] - risks[:, horizon, None]
                influence[:, horizon] += moves[:, :cells] @ (amounts @ derivatives)
                influence[:, horizon] += fit.influence @ (
                    amounts * (derivatives @ base[:cells]) @ x
                )
        return risks, influence
