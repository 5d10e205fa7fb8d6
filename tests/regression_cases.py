"""Awkward but ordinary studies with known coefficients, and how a regression's intervals fare."""

from functools import cache
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit

from confounded import coefficients
from fedgrove_client.tables.reader import read_rows
from fedgrove_shared.errors import UserError
from fedgrove_shared.study.definition import Study


class Case(NamedTuple):
    """A normal `x` and a binary `z`, and whatever else the fields add. Sites differ in both `x` and
    their level, so they confound."""

    method: str = "logistic"
    rows: int = 3000
    sites: int = 4
    level: float = -1.0
    """The linear predictor of someone whose features are 0."""
    site_effect: float = 0.5
    """The outer sites' levels are this far from the middle one's."""
    exposed: float = 0.3
    effect: float = 0.7
    """These two are of `z`."""
    others: int = 0
    """More normal features, which go with `x`. Every other one has an effect."""
    rare_levels: int = 0
    """The levels of a category that each hold 1% of the people, with effects from −1 to 2."""
    skewed_feature: bool = False
    """A lognormal feature, and one that is nearly always 0."""
    errors: str = "normal"
    """Of a number: or "lognormal", "mostly zero", or "wider with z"."""
    frailty: float = 0.5
    """The variance of a count's gamma multiplier."""
    time_unit: float = 1.0
    """Multiplies a count's exposure."""
    tick: float = 0.0
    """Times are rounded up to this many years, or down if it is negative."""
    first_site_stops: float = np.inf
    censored_by_x: bool = False
    """Whether follow-up is longer for those with a low `x`."""
    visits: int = 1
    """Each person's rows, which share `z` and most of their luck."""
    z_of_the_site: bool = False
    """Whether `z` is 1 at just the sites whose level is highest."""
    blank_form: float = 0.0
    """The share of people in whom all the `others` are blank, which raises their score by 1."""
    uneven: bool = False
    """Whether sites' sizes are lognormal, and not equal."""


CASES = {
    "ordinary": Case(rows=2000, sites=8, others=8),
    "700 people": Case(rows=700, others=6),
    "50 small sites": Case(rows=2000, sites=50, others=4),
    "40 terms": Case(rows=4000, others=30, rare_levels=8),
    "rare exposure": Case(rows=5000, level=-3, exposed=0.02, effect=3),
    "rare severe level": Case(rows=20_000, level=-3.5, exposed=0.005, effect=4, others=8),
    "16 people, nearly all cases": Case(rows=3000, level=-2, exposed=0.0053, effect=4.5, others=4),
    "rare outcome": Case(rows=10_000, level=-5.3, exposed=0.1, effect=1.5, others=4),
    "skewed features": Case(rows=5000, level=-2.5, skewed_feature=True),
    "a feature of the site": Case(rows=4000, sites=25, uneven=True, z_of_the_site=True, effect=0),
    "a blank form": Case(rows=8000, others=16, blank_form=0.015),
    "groups": Case(rows=1500, visits=3, others=2),
    "linear": Case("linear", rows=2000, sites=8, others=8),
    "linear, lognormal": Case("linear", errors="lognormal", others=4),
    "linear, a rare term triples a cost": Case(
        "linear", rows=4000, exposed=0.15, effect=10, errors="lognormal"
    ),
    "linear, mostly zero": Case("linear", rows=10_000, errors="mostly zero"),
    "linear, 50 not zero": Case("linear", rows=1200, errors="mostly zero", effect=3),
    "linear, wider with z": Case("linear", rows=30_000, exposed=0.1, errors="wider with z"),
    "poisson": Case("poisson", level=0.4, others=4),
    "poisson, rare, in seconds": Case(
        "poisson", rows=5000, level=-3.5, exposed=0.03, effect=2, time_unit=3e7
    ),
    "poisson, very overdispersed": Case("poisson", level=1, frailty=3, skewed_feature=True),
    "cox": Case("cox", rows=2000, sites=8, level=-1.5, others=8),
    "cox, unlike sites": Case("cox", rows=2000, sites=10, site_effect=1.5, effect=1.5, others=4),
    "cox, 700 people": Case("cox", rows=700, level=-2, others=6),
    "cox, rare exposure": Case("cox", rows=8000, level=-4.5, exposed=0.03, effect=2),
    "cox, whole years": Case("cox", rows=6000, level=-1.3, effect=1, tick=1),
    "cox, years rounded down": Case("cox", rows=6000, level=-1.3, effect=1, tick=-1),
    "cox, censored by x": Case("cox", rows=4000, level=-1.5, censored_by_x=True),
    "cox, one site stops early": Case("cox", rows=4000, level=-1.8, first_site_stops=0.4),
}  # fmt: skip

OUTCOMES = {
    "logistic": {"type": "binary"},
    "linear": {"type": "number", "range": [-50, 500]},
    "poisson": {"type": "count", "range": [0, 2000], "exposure": "time"},
    "cox": {"type": "survival", "time": "time", "event": "y", "horizons": [1, 5]},
}


def number(low, high):
    return {"type": "number", "range": [low, high]}


def study_of(case, *, noise=True, **settings):
    features = {"x": number(-8, 8), "z": {"type": "binary"}}
    features |= {f"x{n}": number(-8, 8) for n in range(case.others)}
    if case.rare_levels:
        levels = [f"k{n}" for n in range(case.rare_levels + 1)]
        features["kind"] = {"type": "category", "levels": levels}
    if case.skewed_feature:
        features |= {"marker": number(0, 200), "dose": number(0, 500)}
    fields = {
        "name": "awkward",
        "columns": {"site": "site"} | ({"group": "person"} if case.visits > 1 else {}),
        "features": features,
        "outcomes": {"event" if case.method == "cox" else "y": OUTCOMES[case.method]},
        "privacy": {"noise": noise},
    }
    return Study.model_validate(fields).with_method(case.method, **settings)


def table_of(case, seed):
    """Return a table, and the true coefficient of each of its terms."""
    random = np.random.default_rng(seed)
    sizes = random.lognormal(0, 1.2 * case.uneven, case.sites)
    person = np.arange(case.rows).repeat(case.visits)
    site = random.choice(case.sites, case.rows, p=sizes / sizes.sum())[person]
    rows = len(person)
    lean = np.linspace(-1, 1, case.sites)[site]
    x = random.normal(size=rows) + 0.5 * lean
    z = (random.random(case.rows) < case.exposed)[person]
    if case.z_of_the_site:
        z = lean > 0.2
    table = pd.DataFrame({"site": [f"s{k}" for k in site], "person": person, "x": x, "z": 1 * z})
    effects = {"x": (0.6, x), "z = yes": (case.effect, z)}
    for n in range(case.others):
        table[f"x{n}"] = 0.4 * x + random.normal(size=rows)
        effects[f"x{n}"] = ([0.25, 0, -0.25, 0][n % 4], table[f"x{n}"])
    if case.rare_levels:
        shares = [1 - 0.01 * case.rare_levels] + [0.01] * case.rare_levels
        kind = random.choice(len(shares), rows, p=shares)
        table["kind"] = [f"k{n}" for n in kind]
        for n, effect in enumerate(np.linspace(-1, 2, case.rare_levels), start=1):
            effects[f"kind = k{n}"] = (effect, kind == n)
    if case.skewed_feature:
        table["marker"] = random.lognormal(0, 1, rows).clip(0, 200)
        table["dose"] = np.where(random.random(rows) < 0.04, random.gamma(1.5, 15, rows), 0)
        gentleness = 1 if case.method == "logistic" else 0.2
        effects["marker"] = (0.2 * gentleness, table.marker)
        effects["dose"] = (0.06 * gentleness, table.dose)

    score = np.asarray(sum(effect * values for effect, values in effects.values()))
    if case.blank_form:
        blank = random.random(rows) < case.blank_form
        table.loc[blank, [f"x{n}" for n in range(case.others)]] = np.nan
        score = np.where(blank, 1 + 0.6 * x + case.effect * z, score)
    truth = pd.Series({term: effect for term, (effect, _) in effects.items()})
    linear = case.level + score + case.site_effect * lean
    shared = random.random(rows) < 0.7
    luck = np.where(shared, random.random(case.rows)[person], random.random(rows))
    if case.method == "logistic":
        table["y"] = 1 * (luck < expit(linear))
    elif case.method == "linear":
        table["y"], scale = _numbers(case.errors, linear - case.level, z, random)
        truth *= scale
        score = score * scale / np.ptp(OUTCOMES["linear"]["range"])
    elif case.method == "poisson":
        years = random.uniform(0.1, 3, rows)
        rates = np.exp(linear) * random.gamma(1 / case.frailty, case.frailty, rows)
        table["y"] = random.poisson(rates * years).clip(0, 2000)
        table["time"] = years * case.time_unit
    else:
        table["time"], table["y"] = _follow_up(
            case, -np.log(luck) / np.exp(linear), site, x, random
        )
    return table.assign(score=score), truth


def _numbers(errors, score, z, random):
    """Return outcomes whose mean is a line in the score, and that line's slope."""
    rows = len(score)
    mean = (1 + score / 5).clip(0)
    if errors == "lognormal":
        return (10 * mean * random.lognormal(-0.5, 1, rows)).clip(0, 500), 2
    if errors == "mostly zero":
        return np.where(random.random(rows) < 0.04 * mean, random.gamma(2, 5, rows), 0), 0.08
    deviations = np.where(z, 3, 1) if errors == "wider with z" else 1
    return 10 * (score + deviations * random.normal(size=rows)).clip(-15, 15) + 100, 10


def _follow_up(case, time, site, x, random):
    tick = abs(case.tick)
    end = (
        np.ceil(random.uniform(0, 10, len(time))).clip(1, 6)
        if tick
        else random.uniform(0, 8, len(time))
    )
    if case.censored_by_x:
        end = end * np.exp(-1.5 * x)
    end = np.where(site == 0, np.minimum(end, case.first_site_stops), end)
    recorded = np.minimum(time, end)
    if tick:
        recorded = np.ceil(recorded / tick) * tick + min(case.tick, 0)
    return recorded, 1 * (time <= end)


def estimates(case, studies, *, noise=True, first_seed=0):
    """Return studies × terms of errors and of standard errors, and each study's error in the scores
    that predict, as a share of their deviation. A fit that fails has none of these."""
    study = study_of(case, noise=noise)
    errors = []
    standard_errors = []
    score_errors = []
    for seed in range(first_seed, first_seed + studies):
        table, truth = table_of(case, seed)
        try:
            terms, fitted = coefficients(study, table, seed)
        except UserError:
            errors.append(dict.fromkeys(truth.index, np.nan))
            standard_errors.append(errors[-1])
            continue
        terms = terms.reindex(truth.index)
        errors.append((terms.coefficient - truth).to_dict())
        standard_errors.append(terms.standard_error.to_dict())
        scores = fitted.parameters.scorer().scores(read_rows(table, study).values)[:, 0]
        score_errors.append((scores - table.score).std() / table.score.std())
    return pd.DataFrame(errors), pd.DataFrame(standard_errors), pd.Series(score_errors)


@cache
def exact_widths(case):
    return estimates(case, 2, noise=False)[1].mean()


def judged(case, studies):
    """Return the figures of a case with noise.

    Bias and the worst error are in standard errors, and widths are against the exact fit's.
    """
    errors, standard_errors, score_errors = estimates(case, studies)
    standardised = errors / standard_errors
    given = standardised.stack().dropna().abs()
    widths = standard_errors.median() / exact_widths(case)
    return pd.Series(
        {
            "estimated": len(given) / standardised.size,
            "failed": 1 - len(score_errors) / studies,
            "coverage": (given < 1.96).mean(),
            "worst": given.max(),
            "bias": standardised.mean().abs().max(),
            "width": widths.median(),
            "widest": widths.max(),
            "score_error": score_errors.mean(),
        }
    )
