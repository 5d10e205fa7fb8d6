"""The rounds of `joint`. It minimises

    Σ_sites Σ_tasks ω·AUC-loss + λ/2(‖M‖² + ‖N‖²) − λ‖MNᵀ‖ + ρ‖MNᵀ‖² + Σ_nodes β‖Δ‖²

Two rounds fit the root and look for interactions, four choose the penalties, and the rest converge
with a model for each fold beside the full one.
"""

from dataclasses import replace

import numpy as np
from scipy.special import logit

from fedgrove_server.joint import interactions, tuning
from fedgrove_server.joint.acceleration import Visit, blend
from fedgrove_server.joint.state import Blocks, Prior
from fedgrove_server.joint.surrogate import Doubt, Solution, Surrogate
from fedgrove_server.joint.survey import read_survey
from fedgrove_server.joint.tuning import K
from fedgrove_shared.description import Description, declared_subgroups
from fedgrove_shared.encoder import Encoder
from fedgrove_shared.encoder_design import design_encoder
from fedgrove_shared.errors import UserError
from fedgrove_shared.joint.model import Nodes
from fedgrove_shared.joint.settings import MOST_ROUNDS, Settings
from fedgrove_shared.joint.step import Step, StepSums, gradient_noise
from fedgrove_shared.messages import Federation, releases
from fedgrove_shared.method import Fit
from fedgrove_shared.records import Floats
from fedgrove_shared.site_data import FOLDS

TUNING_ROUNDS = 4
LEAST_FOLD_ROUNDS = 3
INNER_STEPS = int(K("IN",4))
MEMORY = 6
USEFUL_RANK = 0.02


def fit(federation: Federation, description: Description, settings: Settings) -> Fit:
    if settings.max_rounds > MOST_ROUNDS and federation.plan.study.privacy.noise:
        raise UserError(f"[model.joint] max_rounds over {MOST_ROUNDS} needs noise = false.")
    training = Training(federation, description, settings)
    training.fit_root()
    if settings.penalties is None:
        training.choose_penalties()
    else:
        training.add_nodes()
    converged = training.converge()
    return training.result(converged)


class Training:
    def __init__(self, federation: Federation, description: Description, settings: Settings) -> None:
        self.federation, self.description, self.settings = federation, description, settings
        self.study = federation.plan.study
        self.whole_encoder = design_encoder(self.study, description)
        if not self.whole_encoder.columns:
            raise UserError("No feature has enough records, over all sites, to fit a model on.")
        self.encoder = self.whole_encoder.model_copy(update={"subgroups": ()})
        tasks, width = len(self.study.tasks), self.encoder.width
        self.scales = tuning.Scales.of(self.encoder)
        self.prior = tuning.first_prior(settings, self.scales, tasks)
        no_nodes = np.zeros((1, 0, tasks, width))
        self.weights = Blocks(np.zeros((1, tasks, width)), no_nodes, no_nodes)
        self.leaves = np.zeros((tasks, tasks))
        self.unexplained = np.full(tasks, 0.75)
        self.visits: list[Visit] = []
        self.objective: list[float] = []

    def fit_root(self) -> None:
        self._ask(survey=True)
        self._step_root()
        factors: tuple[int, ...] = ()
        if self.settings.interactions:
            root = self.weights.root[0]
            factors = interactions.factors_by_strength(self.encoder, root, self.survey)
        sums = self._ask(factors=factors)
        self._step_root()
        variances = (self._residual_variance, self._noise("products"))
        products = interactions.chosen_products(
            self.encoder, factors, sums.products, self.survey, variances
        )
        self.encoder = self.encoder.model_copy(update={"products": products})
        self.weights = self.weights.widened(self.encoder.width)
        self.scales = tuning.Scales.of(self.encoder, self.scales)
        self.prior = replace(self.prior, scales=self.scales.values)
        self.visits.clear()
        for turn in range(int(K("RR",2))):
            self._ask(survey=turn == 0)
            self._step_root()

    def add_nodes(self) -> None:
        subgroups = self.whole_encoder.subgroups if self.settings.population else ()
        self.encoder = self.encoder.model_copy(update={"subgroups": subgroups})
        environments = len(self.federation.plan.environments) * self.settings.environments
        _, tasks, width = self.weights.root.shape
        self.weights = Blocks(
            self.weights.root,
            np.zeros((1, environments, tasks, width)),
            np.zeros((1, len(subgroups), tasks, len(self.encoder.columns))),
        )
        self.survey = self.survey.with_subgroups(subgroups, self._shares(self.encoder))
        self.visits.clear()

    def choose_penalties(self) -> None:
        """Each level is judged by the gradients where it is still zero, with those above fitted."""
        self.add_nodes()
        self._ask()
        start = tuning.unit_penalty(self.prior) / tuning.EXPECTED_DEVIATION
        surrogate = self._surrogate(self.prior.with_penalties(environment=start, population=start), wary=True)
        for _ in range(3 * INNER_STEPS):
            solution = surrogate.solve(*self.visits[-1])
            self.prior = tuning.levels_retuned(surrogate.prior, solution, self._residual_variance)
            surrogate = surrogate.with_prior(self.prior)
        self._step(self.visits[-1])
        candidates = tuning.leaf_candidates(self.prior)
        gains = self._ask(leaf_penalties=candidates).leaf_gains
        self._step(self._blend())
        site = tuning.likely_leaf_penalty(candidates, gains, self._noise("leaf_gains") ** 0.5)
        if K("V",0): print("gains", gains.round(1), tuning.unit_penalty(self.prior)/site)
        self.prior = replace(self.prior.with_penalties(site=site), has_leaves=True)

    def converge(self) -> bool:
        self.weights = self.weights.for_models(1 + FOLDS)
        self.visits.clear()
        for turn in range(1, self.settings.max_rounds - len(self.objective) + 1):
            self._ask()
            visit = self._blend()
            if self.settings.penalties is not None:
                self._refit_prior(visit)
            if self._step(visit) < self.settings.tolerance and turn >= LEAST_FOLD_ROUNDS:
                return True
        return False

    def result(self, converged: bool) -> Fit:
        # For two Gaussian classes, the loss that is left gives both the gap and the slope.
        slope, prevalence = 2 / self.unexplained, self.description.prevalence
        intercept = logit(prevalence) - slope * (1 - self.unexplained) * (0.5 - prevalence)
        strengths = np.linalg.svdvals(self.weights.root[0] / self.prior.scales)
        chosen: dict[str, float | str] = {
            **{f"{name} penalty": value for name, value in self.prior.penalties},
            "rank": int((strengths > USEFUL_RANK * strengths[0]).sum()),
            "interactions": len(self.encoder.products),
        }
        objective = tuple(self.objective)
        return Fit(self._nodes(), converged, intercept, slope, objective, "objective", chosen)

    def _ask(
        self,
        *,
        survey: bool = False,
        factors: tuple[int, ...] = (),
        leaf_penalties: Floats | tuple[()] = (),
    ) -> StepSums:
        nodes = self._nodes()
        sums = self.federation.ask(
            Step(
                nodes=nodes,
                precision=min(self.settings.tolerance / 30, 0.01),
                survey=survey,
                factors=factors,
                leaf_penalties=tuple(leaf_penalties),
            )
        )
        if not self.objective:
            self.first_gradient = sums.root
        if survey:
            plan = self.federation.plan
            self.survey = read_survey(sums, self.first_gradient, plan, self.description)
        if self.objective:
            pairs, doubt = self.survey.pairs, 10 * self._noise("loss") ** 0.5 + 1
            overall = (sums.loss.sum() + 0.75 * doubt) / (pairs.sum() + doubt)
            self.unexplained = ((sums.loss + overall * doubt) / (pairs + doubt)).clip(0.1, 1)
        if nodes.leaf_penalty:
            sizes, directions = np.linalg.eigh((sums.leaf_size + sums.leaf_size.T) / 2)
            factors_of = nodes.task_factors @ directions
            self.leaves = factors_of * sizes.clip(0) @ factors_of.T
        self.objective.append(sums.loss.sum() + np.trace(sums.leaf_size) + self._penalty(nodes))
        at = Blocks(*map(nodes.weights, (nodes.root, nodes.environments, nodes.population)))
        self.visits = [*self.visits[1 - MEMORY :], Visit(at, _gradients(sums, at))]
        return sums

    def _step_root(self) -> None:
        visit = self._blend()
        self._refit_prior(visit)
        self._step(visit)

    def _blend(self) -> Visit:
        return blend(self.visits, self._surrogate(self.prior))

    def _refit_prior(self, visit: Visit) -> None:
        """Alternate between the nodes and N, and the root's penalties if they are not fixed."""
        tune = self.settings.penalties is None
        surrogate = self._surrogate(self.prior, wary=tune)
        for _ in range(INNER_STEPS):
            solution = surrogate.solve(*visit)
            self.prior = tuning.with_best_factors(
                self.prior, solution.weights, self.leaves, self.settings, tuning=tune
            )
            if tune:
                self.prior, self.scales = tuning.root_retuned(
                    self.prior, self.scales, solution.root, self._residual_variance
                )
            surrogate = surrogate.with_prior(self.prior)

    def _step(self, visit: Visit) -> float:
        """Move the nodes. Returns the longest model's step, in standard errors."""
        surrogate = self._surrogate(self.prior)
        solution = surrogate.solve(*visit)
        step = solution.weights.minus(visit.at)
        # With nothing yet to correct the rough Hessian, a full step may overshoot.
        reach = K("R1",0.6) if len(self.visits) == 1 else K("R2",0.85)
        self.weights = Blocks(*(at + reach * by for at, by in zip(visit.at, step, strict=True)))
        moved = (surrogate.length(step) ** 2).sum(axis=1).max()
        moved = max(moved - 2 * self._jitter(surrogate), 0)
        if K("V",0): print(len(self.objective), round(self.objective[-1],4), round(float(np.sqrt(moved / (self._residual_variance * _freedom(solution)))),5), [round(float(e.freedom.sum()),1) for e in solution[1:]], [round(v) for k,v in self.prior.penalties], round(tuning.unit_penalty(self.prior),1), self.scales.of_roles.round(2), np.linalg.eigvalsh(self.prior.relations).round(2))
        return float(np.sqrt(moved / (self._residual_variance * _freedom(solution))))

    def _jitter(self, surrogate: Surrogate) -> float:
        """The squared length of a step that each round's fresh noise alone would cause."""
        size = releases(StepSums)["root"].fresh * 2**0.5 * self.study.privacy.noise
        random, shapes = np.random.default_rng(0), [block.shape for block in self.weights]
        noise = Blocks(*(size * random.standard_normal(shape) for shape in shapes))
        step = surrogate.solve(Blocks(*map(np.zeros, shapes)), noise).weights
        return float((surrogate.length(step) ** 2).sum(axis=1).mean())

    def _surrogate(self, prior: Prior, *, wary: bool = False) -> Surrogate:
        """A `wary` one, for choosing penalties, does not let a few records sway them."""
        noise = gradient_noise(self.weights.root[0]) / self._residual_variance
        doubt = Doubt(K("NZ",1)*noise * (wary or self.study.privacy.noise), K("FP",50) if wary else K("FF",0))
        survey = self.survey if self.weights.environments.size else self.survey.without_environments()
        return Surrogate(survey, prior, doubt, len(self.encoder.columns))

    @property
    def _residual_variance(self) -> float:
        """The sampling variance of a gradient, over the Hessian."""
        left = self.survey.pairs @ self.unexplained / self.survey.pairs.sum()
        return float(left * (1 + left) / 4)*K("RV",1)

    def _noise(self, field: str) -> float:
        return releases(StepSums)[field].variance * self.study.privacy.noise

    def _nodes(self) -> Nodes:
        prior, inverse = self.prior, np.linalg.pinv(self.prior.task_factors)
        root, environments, population = (
            inverse @ block / prior.scales[: block.shape[-1]] for block in self.weights
        )
        return Nodes(
            held_out_folds=tuple(range(len(root) - 1)),
            encoder=self.encoder,
            scales=prior.scales,
            task_factors=prior.task_factors,
            root=root,
            environments=environments,
            population=population,
            shares=self._shares(self.encoder),
            leaf_penalty=prior.penalties.site if prior.has_leaves else None,
        )

    def _shares(self, encoder: Encoder) -> Floats:
        counts = dict(zip(declared_subgroups(self.study), self.description.subgroups, strict=True))
        labelled = np.array([counts[group][1] for group in encoder.subgroups])
        attributes = np.array([group.variable for group in encoder.subgroups])
        totals = np.equal.outer(attributes, attributes) @ labelled
        shares: Floats = labelled / np.maximum(totals, self.description.labelled)
        return shares

    def _penalty(self, nodes: Nodes) -> float:
        penalties, root = self.prior.penalties, nodes.root[0]
        norm = np.linalg.norm(nodes.task_factors @ root)
        return float(
            penalties.low_rank * (((root**2).sum() + (nodes.task_factors**2).sum()) / 2 - norm)
            + penalties.ridge * norm**2
            + penalties.environment * (nodes.environments[0] ** 2).sum()
            + penalties.population * (nodes.population[0] ** 2).sum()
        )


def _gradients(sums: StepSums, like: Blocks) -> Blocks:
    """A fold's gradient arrives as its difference from the full model's."""
    root, population = (
        np.concatenate([whole[None], whole + folds])
        for whole, folds in ((sums.root, sums.root_folds), (sums.population, sums.population_folds))
    )
    if not like.environments.size:
        return Blocks(root, like.environments, population)
    whole = sums.environments[None]
    environments = np.concatenate([whole, whole + sums.environments_folds.swapaxes(0, 1)])
    return Blocks(root, environments, population)


def _freedom(solution: Solution) -> float:
    return max(sum(float(evidence.freedom.sum()) for evidence in solution[1:]), 4.0)
