"""A formula's regression on a made-up cohort, with what can be said of each term."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

import numpy as np

from fedgrove_server.explore.basis import Basis
from fedgrove_server.explore.coefficients import FittedTerms
from fedgrove_server.explore.follow_up import outcome_values
from fedgrove_server.explore.models import MODELS, OutcomeModel
from fedgrove_server.explore.support import ENOUGH, Scope, Standing, word_for
from fedgrove_shared.arrays import Flags, Floats
from fedgrove_shared.errors import UserError
from fedgrove_shared.estimation.splines import quantile_knots
from fedgrove_shared.estimation.weighted import WeightedFit, WeightedModel, fit_weighted
from fedgrove_shared.features.formula_design import Cell, Coefficient, FormulaDesign
from fedgrove_shared.limits import MIN_COUNT
from fedgrove_shared.methods.regression.coefficients import SEPARATION_DEVIATION, UNSURE_ERROR
from fedgrove_shared.metrics.intervals import Z
from fedgrove_shared.metrics.wald import Estimates
from fedgrove_shared.study.definition import Study
from fedgrove_shared.study.formula import Formula
from fedgrove_shared.synopsis.cohort import Cohort

FAINT_PRECISION = 1e-12
"""Every coefficient has this prior precision, only so that the information can be inverted."""


@dataclass(frozen=True)
class Fitter:
    """This fits by maximum likelihood, but for a weak prior on a coefficient that needs one."""

    units: Floats
    """Each is the size of a large coefficient: one that moves log-odds by 1, or the like."""
    people: float
    may_separate: bool

    @property
    def faint(self) -> Floats:
        return FAINT_PRECISION / self.units**2

    def __call__(self, model: WeightedModel) -> WeightedFit:
        fit = fit_weighted(model, self.faint, self.people)
        if self.may_separate:
            variances = fit.inverse_information.diagonal()[-len(self.units) :]
            deviations = SEPARATION_DEVIATION * self.units
            is_loose = np.abs(variances) > deviations**2
            if is_loose.any():
                precisions = np.where(is_loose, deviations**-2, self.faint)
                fit = fit_weighted(model, precisions, self.people)
        if not fit.converged or not np.isfinite(fit.influence).all():
            raise UserError(
                "The regression did not converge, so it has no result. Try fewer terms."
            )
        return fit


@dataclass(frozen=True)
class Regression:
    """Its terms are any intercepts and then the design's coefficients, on the study's own scale."""

    design: FormulaDesign
    model: OutcomeModel
    cohort: Cohort
    """These are the complete cases."""
    basis: Basis
    fitter: Fitter
    fit: WeightedFit
    """This is on the basis's columns."""
    terms: tuple[str, ...]
    estimates: Floats
    influence: Floats
    """This is `cohort`'s rows × terms."""
    covariance: Floats
    standings: tuple[Standing, ...]
    """A term's figures mean nothing unless its standing `is_shown`."""

    @property
    def people(self) -> float:
        return float(self.cohort.weights.sum())

    @property
    def fitted_terms(self) -> FittedTerms:
        return FittedTerms(
            analysis=self.design.formula.text,
            ratio=self.model.ratio,
            design=self.design,
            terms=self.terms,
            parameters=Estimates.of(self.estimates, self.covariance),
            to_terms=np.eye(len(self.terms)),
            offsets=0,
            standings=self.standings,
            means={
                name: float(np.average(self.cohort.columns[name], weights=self.cohort.weights))
                for name in self.design.formula.variables
                if name not in self.design.levels
            },
        )


def regression(cohort: Cohort, study: Study | Scope, formula: Formula) -> Regression:
    """Fit the formula to the people who have its outcome and all of its variables."""
    scope = study if isinstance(study, Scope) else Scope(study)
    complete = _complete_cases(cohort, scope, formula)
    model = MODELS[scope.study.outcomes[formula.outcome].type](formula.outcome, complete, scope)
    overall = _outcome_standing(model)
    design = _design(complete, scope, formula)
    x = design.matrix(complete.columns)
    basis = Basis.of(x, complete.weights)
    if not basis.kept.any():
        raise UserError("No variable of the formula differs between the people who have them all.")

    scaled = basis.scaled(x)
    units = model.unit * _inflations(design, basis, scaled, complete.weights)
    fitter = Fitter(units, complete.weights.sum(), may_separate=model.ratio is not None)
    fit = fitter(model.on(scaled))

    intercepts = model.intercepts
    to_study = basis.to_study_scale(len(intercepts))
    slopes = slice(len(intercepts), None)
    if scope.is_pairwise and (share := model.attenuation(scaled @ fit.parameters[slopes])):
        complete = complete.with_error(fit.influence, share * fit.parameters)
    has_prior = np.zeros(len(fit.parameters), bool)
    has_prior[slopes] = fit.precisions[slopes] > fitter.faint
    noise = complete.synopsis_covariance(fit.influence)
    covariance = complete.sampling_covariance(fit.influence) + noise
    covariance += _posterior_covariance(fit, has_prior)

    supports = _supports(design, complete, scope)
    at_zero = next(supports)
    if not basis.can_predict(np.zeros((1, x.shape[1]))).all():
        at_zero = max(at_zero, Standing.INESTIMABLE)
    by_error = np.full(len(basis.kept), Standing.INESTIMABLE)
    by_error[basis.kept] = _error_standings(
        covariance.diagonal()[slopes] / units**2,
        noise.diagonal()[slopes] / units**2,
        has_prior[slopes],
    )
    by_error[~basis.estimable] = Standing.INESTIMABLE
    standings = [
        *(max(intercept.standing, at_zero) for intercept in intercepts),
        *map(max, map(Standing, by_error), supports),
    ]
    return Regression(
        design=design,
        model=model,
        cohort=complete,
        basis=basis,
        fitter=fitter,
        fit=fit,
        terms=(*(term.name for term in intercepts), *(term.name for term in design.coefficients)),
        estimates=to_study @ fit.parameters,
        influence=fit.influence @ to_study.T,
        covariance=to_study @ covariance @ to_study.T,
        standings=tuple(max(standing, overall) for standing in standings),
    )


def _complete_cases(cohort: Cohort, scope: Scope, formula: Formula) -> Cohort:
    outcome = scope.study.outcomes[formula.outcome]
    known = outcome.is_known(outcome_values(cohort, scope.study, formula.outcome))
    known = known & (cohort.weights > 0)
    for name in formula.variables:
        known &= ~np.isnan(cohort.columns[name])
    if cohort.weights[known].sum() < ENOUGH:
        raise UserError(
            f"Fewer than {MIN_COUNT} people have {formula.outcome} and every variable of the "
            "formula. Table 1 shows which is often missing."
        )
    return cohort.where(known)


def _outcome_standing(model: OutcomeModel) -> Standing:
    """Judge the whole fit by its rarer outcome, and refuse one that has nothing to show."""
    standings = []
    for words, rows in model.classes.items():
        standings.append(model.scope.standing(model.cohort, rows))
        if not standings[-1].is_shown or model.cohort.weights[rows].sum() < 1:
            raise UserError(f"Too few people have {words} for a regression.")
    return max(standings)


def _design(cohort: Cohort, scope: Scope, formula: Formula) -> FormulaDesign:
    levels = {name: scope.levels(name) for name in formula.variables if scope.levels(name)}
    knots = {}
    for factor in {factor for term in formula.terms for factor in term if factor.is_spline}:
        knots[factor] = quantile_knots(cohort.columns[factor.name], cohort.weights, factor.degrees)
        if len(knots[factor]) <= factor.degrees:
            raise UserError(
                f"{factor.name} takes too few distinct values for a spline with {factor.degrees} "
                "degrees of freedom. Give it fewer, or leave it as a straight line."
            )
    return FormulaDesign(formula, levels, knots, {name: word_for(name) for name in levels})


def _inflations(design: FormulaDesign, basis: Basis, scaled: Floats, weights: Floats) -> Floats:
    """Return for each kept column the factor by which the formula's form widens its error.

    A spline's columns are nearly collinear by construction, as are those of an interaction with a
    number. That is no sign of too few people, so each is allowed the root of its variance inflation
    factor. Any other column has 1.
    """
    entangled = {
        factor.name
        for term in design.formula.terms
        if any(other.name not in design.levels for other in term)
        for factor in term
        if len(term) > 1 or factor.is_spline
    }
    is_entangled = np.array(
        [any(factor.name in entangled for factor in column.term) for column in design.coefficients]
    )
    gram = (scaled.T * weights) @ scaled
    lengths = np.sqrt(gram.diagonal())
    factors = np.linalg.pinv(gram / np.outer(lengths, lengths), hermitian=True).diagonal()
    return np.where(is_entangled[basis.kept], np.sqrt(factors.clip(1)), 1)


def _posterior_covariance(fit: WeightedFit, has_prior: Flags) -> Floats:
    """Return the posterior covariance of the terms that have a prior, as it bears on all terms.

    A separated term has no residuals, so the sandwich alone would take it as known.
    """
    columns = fit.inverse_information[:, has_prior]
    covariance: Floats = columns @ np.linalg.solve(columns[has_prior], columns.T)
    return covariance


def _error_standings(variances: Floats, noise: Floats, has_prior: Flags) -> list[Standing]:
    """Judge coefficients by their variance, and the synopsis's part of it.

    Both are in units of a large effect. The logarithm of a count has the error of 1 ÷ Z when the
    count's own interval reaches 0, and a linear approximation then no longer holds.
    """
    is_unsure = (variances > UNSURE_ERROR**2) | (noise > Z**-2)
    standings = np.where(is_unsure, Standing.UNSURE, Standing.SOUND)
    standings[has_prior] = Standing.SEPARATED
    return [*map(Standing, standings)]


def _supports(design: FormulaDesign, cohort: Cohort, scope: Scope) -> Iterator[Standing]:
    """Judge the intercept and then each coefficient, by the cells of people that it compares."""

    @cache
    def judge(cell: Cell) -> Standing:
        return scope.cell_standing(cohort, dict(cell))

    for coefficient in (Coefficient("", (), {}), *design.coefficients):
        yield max(map(judge, design.compared_cells(coefficient)))
