"""One equation between the rounds of a regression with noise: where to measure next, and with
what bounds. Its weights are in whitened directions."""

import numpy as np

from fedgrove_shared.arrays import Flags, Floats
from fedgrove_shared.estimation.shrinkage import likeliest_scale
from fedgrove_shared.methods.regression.bounded import corrected, tilted
from fedgrove_shared.methods.regression.coefficients import SEPARATION_SPREAD, Fitted, Status
from fedgrove_shared.methods.regression.design import indicators_of, spans_of, spreads_of
from fedgrove_shared.methods.regression.drift import recentred
from fedgrove_shared.methods.regression.messages import MAX_SITE_KNOTS, Moments, Point, Step
from fedgrove_shared.methods.regression.one_step import Reading, bend, floored, one_step
from fedgrove_shared.methods.regression.solution import Problem
from fedgrove_shared.methods.regression.time_grid import entry_grid, time_grid
from fedgrove_shared.methods.regression.whitening import Space, denoised, information_per_person
from fedgrove_shared.privacy.statistic import Total
from fedgrove_shared.protocol.messages import Totals

NOISE_SHARE = 0.25
"""Of the sampling variance. A number's errors may reach as far as costs this much noise."""
REACH = 2.5, 10.0
"""The least and the most, in standard deviations of the errors."""
HAZARD_REACH, MAX_HAZARD = 0.65, 3.0
"""Follow-up may end sooner, at this share of that reach, since ending it biases nothing."""
MAX_VARIANCE = 4.0
"""Of one row, as a multiple of the mean."""
FAINT_SHARE = 0.25
"""A term is not reported if more of it lies where the curvature is lost in noise."""
SCARCE = 1.5
"""A `Step.scarcity` of about 130 people a term, at the default budget."""
TOO_SCARCE_FOR_COX = 2.3
"""About 90 a term. With fewer, its intervals were seen to miss up to half of the time."""
RARE = 0.05
"""Of the people. The intercept hardly rests on a level with fewer."""
PRIOR_WIDENING = 3.0
"""Sums are taken under a prior so many times as wide as the likeliest, to be near the estimate."""


class Estimator:
    def __init__(
        self,
        problem: Problem,
        place: int,
        space: Space,
        unit_noise: float,
        moments: Moments,
        totals: Totals,
    ) -> None:
        """It starts from least squares, through the slope of the link at the mean outcome."""
        self._problem, self._place, self._space = problem, place, space
        self._equation = equation = problem.equations[place]
        people = float(problem.description.known[equation.tasks[0]])
        if equation.has_entry:  # the first interval may hold no one
            people = max(problem.description.labelled, 1)
        self._people = people
        self._unit = float(problem.moments.units[equation.tasks[0]])
        self._reach = np.clip(np.sqrt(NOISE_SHARE * people / unit_noise) / space.length, *REACH)
        self._readings: list[Reading] = []
        self._typical, self._edges = 0.0, np.zeros(0)
        self._mean, deviation = moments.label_lines[:, place]
        self._variance, self._variance_of_variance = deviation**2, deviation**4 / 4
        self._levels = equation.likelihood.link(np.array([self._mean]))
        slope = 1 if equation.is_linear else self._variance
        self._offsets: Floats | None = None
        self._site_knots = 0
        if equation.has_entry:
            bands = totals[f"events: {equation.name}"], totals[f"at risk: {equation.name}"]
            self._edges, self._levels, events = entry_grid(*bands, equation.horizon)
            self._mean = self._variance = float(np.clip(events / people, 0.5 / people, 1))
            self._offsets = np.zeros((len(self._levels), len(space.variances)))
            self._site_knots = int(np.clip(np.sqrt(events / space.sites) / 3, 2, MAX_SITE_KNOTS))
            slope = information_per_person(equation, problem.description)
        elif equation.is_cox:
            counts, variance = totals["times"].value[place], totals["times"].variance
            self._edges, self._levels, events = time_grid(counts, variance, equation.horizon)
            self._mean = self._variance = float(np.clip(events / people, 0.5 / people, 1))
            survivors = max(1 - self._mean, 0.1)
            slope = -survivors * np.log(survivors)

        cross = totals["cross"].value[:, place] @ space.whitening / people
        noise = totals["cross"].variance * space.whitening.T @ space.whitening / people**2
        noise += np.diag(space.variances) / people
        gain = deviation / (slope * space.variances)
        if not equation.is_linear:  # as for the discriminant of two normal classes
            gain /= 1 - np.clip((cross**2 - noise.diagonal()) @ (1 / space.variances), 0, 0.6)
        start = gain * cross
        self._at = self._shrinkage(start, np.outer(gain, gain) * noise, PRIOR_WIDENING) @ start

    def point(self) -> Point:
        equation, reach = self._equation, self._reach * self._variance**0.5
        if equation.is_linear:
            reach, cap = min(reach, 1), 1.0
        else:
            most = np.clip(HAZARD_REACH * reach, 1, MAX_HAZARD) if equation.is_cox else 0.25
            cap = min(most, MAX_VARIANCE * self._variance * self._reach / REACH[0])
            reach = max(cap, 1)
        weights, spread = self._space.basis @ self._at, self.spread(self._at)
        weights[0] += self._typical
        lean = self._at * self._space.variances / max(spread, 1e-100)
        lean[0] *= self._problem.site_intercepts
        return Point(
            weights=weights,
            edges=self._edges,
            levels=self._levels,
            unit=self._unit * (1 + equation.is_linear),
            spread=spread,
            lean=lean,
            reach=reach,
            cap=cap,
            offsets=self._offsets,
            site_knots=self._site_knots,
        )

    def read(self, step: Step, totals: Totals, noise: dict[str, float]) -> float:
        """It returns the Newton decrement."""
        equation, space, point = self._equation, self._space, step.points[self._place]
        own = {
            name.partition(": ")[0]: total
            for name, total in totals.items()
            if name.partition(": ")[2] == equation.name
        }
        # A site too small to measure its own intercept is out by no more than its prior.
        cells = space.sites * (point.site_knots or len(point.levels))
        kept = f"shift {step.number}: {equation.name}"
        prior = (self._people * (1 if equation.is_linear else self._variance) * point.unit) ** 2
        shift_noise = cells * noise.get(kept, 0) * prior / (noise.get(kept, 0) * cells**2 + prior)
        gradient = own["gradient"]
        curvature = own["curvature"]
        if self._offsets is not None:
            curvature, move = recentred(curvature, own["drift"], own["level"])
            self._offsets = self._offsets + move
            # The gradient holds the product of the errors in the centres and in the sites' levels.
            product = shift_noise * (move**2).mean(axis=0).max()
            gradient = gradient._replace(variance=gradient.variance + product)
        reading = Reading(self._at, gradient, curvature, shift_noise)
        # The first step is taken too far from the answer, and from the sites' intercepts.
        self._readings = [*self._readings[step.number == 1 :], reading]
        ridge = space.basis.T * self._problem.ridge @ space.basis
        curved, scarce = not equation.is_linear, step.scarcity > SCARCE
        pattern = self._pattern(point)
        found = one_step(self._readings, pattern, ridge, space, curved=curved, scarce=scarce)
        if equation.is_linear:
            self._read_variance(own["errors"], point)
        self._found, meat = found, self._sampling(own, step, found.curvature) + found.noise
        self._covariance = found.inverse @ meat @ found.inverse
        self._at = (
            self._shrinkage(found.estimate, self._covariance, PRIOR_WIDENING) @ found.estimate
        )

        self._withheld = equation.is_cox and step.scarcity > TOO_SCARCE_FOR_COX
        moved = self._at - reading.at
        self.settled = equation.is_linear or bend(found.curvature, moved) ** 2 < meat.max()
        if "level" in own and equation.is_cox:
            self._levels = corrected(equation, point, self._levels, own["level"])
        elif "level" in own:
            self._read_typical(own["level"], point, moved)
        return float(moved @ np.linalg.solve(self._covariance, moved))

    def result(self) -> tuple[Fitted, Floats, float]:
        """With the posterior mean, and the share of the estimate that it keeps on average."""
        problem, equation, found = self._problem, self._equation, self._found
        basis = self._space.basis.copy()
        has_typical = problem.site_intercepts and not equation.is_cox
        if has_typical:
            basis[0] = -self._tilt
        estimates, covariance = basis @ found.estimate, basis @ self._covariance @ basis.T
        estimates[0] += self._levels[0] * (not equation.is_cox)
        if has_typical:
            estimates[0] += self._typical + self._tilt @ self._at
            covariance[0, 0] += self._typical_variance

        errors, loadings = np.sqrt(covariance.diagonal()), basis @ found.faint
        too_noisy = (loadings**2).sum(axis=1) > FAINT_SHARE * (basis**2).sum(axis=1)
        too_noisy[0] &= not has_typical
        too_noisy |= self._withheld
        too_noisy[1:] |= (errors * spans_of(problem.encoder))[1:] > SEPARATION_SPREAD * self._unit
        statuses = np.where(
            self._separated() & (np.abs(estimates) > 2 * errors), Status.NEARLY_SEPARATED, 0
        )
        statuses += Status.TOO_NOISY * (too_noisy & (statuses == 0))
        shares = indicators_of(problem.encoder)
        if (statuses[(shares == 0) | (shares > RARE)] == Status.TOO_NOISY).any():
            statuses[0] = Status.TOO_NOISY
        # A shrunk step is short, so the curvature's noise hardly moves it.
        shorter = self._covariance - found.overshoot * found.inverse @ found.inverse
        shrinkage = self._shrinkage(found.estimate, shorter, 1)
        fitted = Fitted.of(
            estimates=estimates,
            covariance=covariance,
            statuses=statuses,
            response=self._space.basis @ shrinkage @ found.inverse,
            dispersion=self._dispersion,
        )
        return fitted, shrinkage @ found.estimate, float(shrinkage.diagonal().mean())

    @property
    def _dispersion(self) -> float:
        return self._variance if self._equation.is_linear else 1.0

    def spread(self, at: Floats) -> float:
        """Of the score that these weights give."""
        within = (at**2 * self._space.variances)[not self._problem.site_intercepts :]
        return float(np.sqrt(within.sum()))

    def _pattern(self, point: Point) -> Floats:
        """The curvature up to a factor, were the rows normal. It is least along the weights."""
        means, variances = tilted(self._equation, point, point.levels + point.weights[0])
        pattern = np.diag(self._space.variances)
        pattern += (variances.mean() - 1) * np.outer(point.lean, point.lean)
        if not self._problem.site_intercepts:
            centre = np.r_[1, means[0] * point.lean[1:]]
            pattern += np.outer(centre, centre)
            pattern[0, 0] = 1
        return pattern

    def _sampling(self, own: dict[str, Total], step: Step, curvature: Floats) -> Floats:
        """The gradient's sampling covariance. No weight passes 1, so the curvature bounds it."""
        most = self._dispersion * np.trace(curvature)
        shape, size = curvature, most
        if "meat" in own:
            shape = denoised(own["meat"], curvature).value
            size = np.clip(self._dispersion * np.trace(shape), most / 2, most)
            if np.trace(shape) <= 0:  # it was all noise
                shape = curvature
            shape = floored(
                shape, np.linalg.eigvalsh(curvature)[0] * np.trace(shape) / np.trace(curvature) / 4
            )
        if "spread" in own:
            total, bound = own["spread"], step.length * step.points[self._place].reach
            size = min(np.hypot(total.value[0].clip(0), total.variance**0.5) * bound**2, most)
        sampling: Floats = shape * size / np.trace(shape) * own["gradient"].scale
        return sampling

    def _read_variance(self, errors: Total, point: Point) -> None:
        """By Kalman's update. It cannot be greater than the outcome's own."""
        scale = point.reach**2 / self._people
        gain = self._variance_of_variance / (
            self._variance_of_variance + errors.variance * scale**2
        )
        variance = self._variance + gain * (errors.value[0] * scale - self._variance)
        most = self._problem.moments.dispersion[self._equation.tasks[0]]
        self._variance = float(np.clip(variance, self._variance / 16, 1.5 * most))
        self._variance_of_variance = (1 - gain) * self._variance_of_variance + (
            self._variance / 5
        ) ** 2

    def _read_typical(self, level: Total, point: Point, moved: Floats) -> None:
        typical = point.levels + self._typical
        self._tilt = tilted(self._equation, point, typical)[0] * point.lean
        typical = corrected(self._equation, point, typical, level)
        self._typical = float(typical[0] - point.levels[0] - self._tilt @ moved)
        information = max(level.value[1, 0], level.variance**0.5) / point.variance_factor
        self._typical_variance = (information * self._dispersion + level.variance) / information**2

    def _separated(self) -> Flags:
        """The indicators whose rarer side lacks a class that it would otherwise plainly hold."""
        shares, equation = indicators_of(self._problem.encoder), self._equation
        if equation.is_linear:
            return np.zeros(len(shares), bool)
        people = np.minimum(shares, 1 - shares) * self._people
        people = np.maximum(people, (shares > 0) * self._problem.description.noise)
        # Counts show an indicator's effect together with that of all that goes with it.
        loadings = np.linalg.pinv(self._space.basis).T
        weighted = loadings * self._space.variances
        effects = weighted @ self._found.estimate / (weighted * loadings).sum(axis=1).clip(1e-100)
        effects = np.where(shares > 0.5, -effects, effects)
        scarce = np.where(effects < 0, self._mean, (1 - self._mean) * (not equation.is_cox))
        odds = scarce / (1 - scarce).clip(1e-9) * np.exp(-np.abs(effects))
        left = people * odds / (1 + odds)
        lengths = np.linalg.norm(self._space.basis, axis=1).clip(1e-100)
        noise = np.sqrt(self._found.noise.diagonal().mean()) / lengths
        separated: Flags = (left < 2 * noise + 0.5) & (people * scarce > left + 3 * noise + 3)
        return separated

    def _shrinkage(self, estimate: Floats, covariance: Floats, widening: float) -> Floats:
        """What takes it to its posterior mean, under one prior on all standardised weights."""
        spreads = spreads_of(self._problem.encoder)
        spreads[0] = 0.1  # an intercept's prior is wide
        to_standard = (spreads[:, None] * self._space.basis)[self._problem.site_intercepts :]
        variances, vectors = np.linalg.eigh(to_standard @ covariance @ to_standard.T)
        turn, variances = vectors.T @ to_standard, variances.clip(1e-100)
        expected = self._unit / np.sqrt(len(estimate))
        scale = likeliest_scale(1 / variances, turn @ estimate / variances, expected)
        prior = (widening * scale) ** 2
        shrinkage: Floats = np.linalg.solve(turn, turn * (prior / (prior + variances))[:, None])
        return shrinkage
