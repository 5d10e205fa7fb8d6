"""The site's side of the regressions: its sums, and each person's score had they taken no part."""

import numpy as np

from fedgrove_shared.arrays import Floats, Ints
from fedgrove_shared.estimation.life_table import EVENT
from fedgrove_shared.methods.regression.bounded import (
    SiteEquation,
    centred_rows,
    mallows,
    site_mean,
)
from fedgrove_shared.methods.regression.coefficients import Regression
from fedgrove_shared.methods.regression.design import terms_of
from fedgrove_shared.methods.regression.drift import polynomials
from fedgrove_shared.methods.regression.equations import Equation, equations_of, serving
from fedgrove_shared.methods.regression.messages import (
    COUNT_SHARE,
    ENTRY_BANDS,
    TIME_BANDS,
    Expand,
    Moments,
    Step,
    Summary,
    in_two_words,
)
from fedgrove_shared.methods.regression.profile import profile
from fedgrove_shared.model.scorer import PairwiseScorer
from fedgrove_shared.privacy.contribution import Cells, Outer, Unbounded, column_sums, person_sums
from fedgrove_shared.privacy.rowwise import row_dots, rowwise
from fedgrove_shared.stages.method import SitePart
from fedgrove_shared.stages.site_data import SiteData
from fedgrove_shared.stages.stage import Contributions

MAX_LEVERAGE = 0.8
"""Beyond it, one Newton step away from a person overshoots."""


def expand(request: Expand, data: SiteData) -> Contributions:
    rows, x = data.labelled, terms_of(data, request.encoder)
    upper, parts = np.triu_indices(x.shape[1]), []
    for equation, weights in zip(equations_of(data.study), request.weights, strict=True):
        seen = equation.observed(rows, data.study)
        own = profile(equation, x, seen, weights, request.site_intercepts)
        gradient, tilt = own.gradients.sum(axis=0), np.zeros(x.shape[1])
        scores = x[seen.known, 1:] @ weights[1:]
        if not equation.is_cox:  # the typical intercept is the one that fits all sites together
            mean = equation.likelihood.mean(weights[0] + scores)
            gradient[0] = (seen.labels[seen.known] - mean).sum()
            tilt = equation.likelihood.variance(mean) @ x[seen.known]
        summary = Summary(
            log_likelihood=own.value,
            squared_errors=own.gradients[:, 0] @ own.gradients[:, 0],
            scores=scores.sum(),
            squared_scores=scores @ scores,
            rows=len(scores),
            people=len(np.unique(rows.people[seen.known])),
            sites=seen.known.any(),
        )
        part = {
            "totals": np.array(summary),
            "gradient": gradient,
            "tilt": tilt,
            "curvature": own.curvature[upper],
        }
        if data.study.columns.group:
            gradients = person_sums(rows.people, own.gradients)
            part["meat"] = (gradients.T @ gradients)[upper]
        parts.append(part)
    for name in parts[0]:
        yield name, Unbounded(in_two_words(np.array([part[name] for part in parts])))


def moments(request: Moments, data: SiteData) -> Contributions:
    rows, study, x = data.labelled, data.study, terms_of(data, request.encoder)
    equations = equations_of(study)
    shares = _row_shares(equations, data)
    if request.site_intercepts:
        scaled = x * request.scales
        weights = shares * mallows(row_dots(scaled, scaled), request.length)
        scaled[:, 0] = COUNT_SHARE * request.length
        yield "site mean", Outer(rows.people, weights[:, None], scaled)
    x = (x - site_mean(request, data)) * request.scales
    if request.numbers:
        yield "deviations", Outer(rows.people, shares[:, None], np.abs(x[:, request.numbers]))
    weighted = x * (shares * mallows(row_dots(x, x), request.length))[:, None]
    yield "gram", Outer(rows.people, weighted, x)
    seen = [equation.observed(rows, study)[:3] for equation in equations]
    known, labels, times = np.stack(seen, axis=-1)
    centres, spreads = request.label_lines
    errors = known * (labels - centres) / spreads
    for place, equation in enumerate(equations):
        if equation.has_entry:
            by_task = np.nan_to_num(rows.labels - request.prevalence) * rows.label_weights(study)
            # `weighted` averages a person's rows, and these errors must add up.
            errors[:, place] = sum(by_task.T[equation.tasks]) / spreads[place] / shares
            yield from _time_at_risk(equation, data)
    yield "cross", Outer(rows.people, weighted, errors)
    if any(equation.is_cox and not equation.has_entry for equation in equations):
        last = np.array([own.horizon for own in equations])
        bands = len(TIME_BANDS) + 1
        cells = (2 * np.arange(len(equations)) + labels.astype(np.int64)) * bands
        cells += np.searchsorted(TIME_BANDS, times / last)
        amounts = known * rows.weights[:, None]
        yield "times", Cells(rows.people, cells, amounts, 2 * bands * len(equations))


def _row_shares(equations: list[Equation], data: SiteData) -> Floats:
    """Each row's share of its person. Under delayed entry it is the share of their time."""
    rows = data.labelled
    if not all(equation.has_entry for equation in equations):
        return rows.weights
    spells = [equation.spells(rows, data.study) for equation in equations]
    lengths = np.max([spell.time - spell.entry for spell in spells], axis=0).clip(1e-100, 1e100)
    shares: Floats = lengths / person_sums(rows.people, lengths)[rows.people]
    return shares


def _time_at_risk(equation: Equation, data: SiteData) -> Contributions:
    people = data.labelled.people
    spells = equation.spells(data.labelled, data.study)
    weights = spells.weights(people)[:, None]
    edges = np.r_[0, ENTRY_BANDS] * equation.horizon
    events = spells.events(edges, EVENT + equation.cause)
    yield f"events: {equation.name}", column_sums(people, weights * events)
    yield f"at risk: {equation.name}", column_sums(people, weights * spells.shares(edges))


def step(request: Step, data: SiteData) -> Contributions:
    people, rows = data.labelled.people, centred_rows(request, data)
    for equation, point in zip(equations_of(data.study), request.points, strict=True):
        name, shift = equation.name, f"shift {request.number}: {equation.name}"
        if f"gradient: {name}" in data.summed:
            continue
        own = SiteEquation(request, equation, point, data, rows)
        if request.moments.site_intercepts and shift not in data.summed:
            yield shift, column_sums(people, own.terms(latest=False).for_site(point))
        terms = own.terms()
        if request.moments.site_intercepts:
            level = terms if equation.is_cox else own.pooled()
            yield f"level: {name}", column_sums(people, level.by_cell(point))
        gradients = person_sums(people, terms.gradients)
        each, bound = np.arange(len(gradients)), request.length * point.reach
        yield f"gradient: {name}", column_sums(each, gradients)
        yield f"curvature: {name}", _products(people, terms.roots())
        if equation.has_entry:
            basis = polynomials(len(point.levels))
            drift = [terms.summed(terms.variances * polynomial) for polynomial in basis.T]
            yield f"drift: {name}", column_sums(people, np.stack(drift, axis=1))
        if equation.is_linear:
            errors = (terms.errors / terms.weights.clip(1e-100) / point.reach) ** 2
            yield f"errors: {name}", column_sums(people, errors * data.labelled.weights[:, None])
        if request.last and data.study.columns.group:
            scaled = gradients / bound
            yield f"spread: {name}", column_sums(each, row_dots(scaled, scaled)[:, None])
            yield f"meat: {name}", Outer(each, scaled, scaled)
        elif request.last:
            twice = terms._replace(variances=terms.variances * terms.weights)
            yield f"meat: {name}", _products(people, twice.roots())


def _products(people: Ints, roots: Floats) -> Outer:
    flat = roots.reshape(len(roots) * roots.shape[1], roots.shape[2])
    return Outer(people.repeat(roots.shape[1]), flat, flat)


def held_out(model: Regression, data: SiteData) -> Floats:
    """The shared scores after one Newton step away from each person (Pregibon, 1981)."""
    _require_no_exact_terms(model, data)
    rows, x = data.labelled, terms_of(data, model.encoder)
    equations = equations_of(data.study)
    influences = np.empty((len(x), len(equations)))
    shared = model.step and centred_rows(model.step, data)
    for place, equation in enumerate(equations):
        fitted = model.equations[place]
        if model.step and shared:
            point, centred = model.step.points[place], shared.centred
            terms = SiteEquation(model.step, equation, point, data, shared).terms()
            gradients, slopes = terms.gradients, terms.summed(terms.variances)
        else:
            seen = equation.observed(rows, data.study)
            exact = profile(equation, x, seen, fitted.estimates, model.site_intercepts)
            centred, gradients = exact.centred, exact.gradients
            slopes = centred * exact.variances[:, None]
        response = fitted.response[1:]
        leverage = person_sums(rows.people, row_dots(rowwise(centred[:, 1:], response), slopes))
        moves = rowwise(person_sums(rows.people, gradients), response.T)
        moves /= 1 - leverage.clip(0, MAX_LEVERAGE)[:, None]
        influences[:, place] = row_dots(x[:, 1:], moves[rows.people])
    if model.mixing is not None:
        influences = rowwise(influences, model.mixing.T)
    return model.scorer().scores_by(rows.values, rowwise) - influences[:, serving(equations)]


def site_level(model: Regression, data: SiteData) -> Floats:
    _require_no_exact_terms(model, data)
    if model.step:
        return site_mean(model.step.moments, data)[1:] @ model.weights
    scores = model.scorer().scores(data.labelled.values)
    return np.asarray(model.site_intercepts * scores.sum(axis=0) / max(len(scores), 1))


def _require_no_exact_terms(model: Regression, data: SiteData) -> None:
    """They depend on other people's rows, whatever kind of model a coordinator sends."""
    if data.study.privacy.noise and not model.step:
        raise ValueError("this model was not fitted by a run with noise")


SITE = SitePart(
    Regression,
    PairwiseScorer,
    {Expand: expand, Moments: moments, Step: step},
    public=lambda model, environment: model.scorer(),
    held_out=held_out,
    site_level=site_level,
    tables={"coefficients.csv": lambda model, data: model.coefficient_table(data.study, data)},
)
