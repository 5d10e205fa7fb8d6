"""Seeded cohorts with delayed entry, whose hazards are known."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from confounded import coefficients
from fedgrove_client.model.site_model import SiteModel
from fedgrove_shared.study.definition import Study
from fedgrove_shared.workflows.train import MODEL
from outcome_studies import trained

TRUTH = pd.Series({"x": 0.6, "z = yes": 0.5, "treated = yes": np.log(0.5)})
FEATURES = ["treated", "x", "z"]


class Cohort(NamedTuple):
    people: int = 3000
    sites: int = 5
    age_scale: bool = False
    """People then enter between the ages of 50 and 80, and are followed for up to 12 years."""
    shape: float = 1.0
    """Of a Weibull hazard in days, where time is not age."""
    switching: bool = True
    """Whether treatment starts during follow-up. Otherwise a person has one row."""
    competing: float = 0.0
    """The hazard of a competing event, as a multiple of the event's baseline."""
    level: float = 0.0
    site_spread: float = 0.5
    visits: float = 0.0
    """The time between visits, if people enter, leave and are found ill only at one."""
    chosen_horizons: tuple = ()

    @property
    def horizons(self):
        if self.chosen_horizons:
            return list(self.chosen_horizons)
        return [65, 75, 85] if self.age_scale else [180, 365, 730]

    def baseline(self, time):
        """The cumulative hazard of someone whose features are all 0."""
        if self.age_scale:
            return np.exp(self.level + 0.09 * (time - 88))
        return np.exp(self.level) * 0.5 * (time / 730) ** self.shape

    def time_at(self, hazard):
        if self.age_scale:
            return 88 + (np.log(hazard) - self.level) / 0.09
        return 730 * (hazard / np.exp(self.level) / 0.5) ** (1 / self.shape)

    def next_visit(self, time):
        return np.ceil(time / self.visits) * self.visits if self.visits else time

    def rates(self, table):
        """Each row's multiples of the baseline, for the event and for the competing one."""
        lean = np.linspace(-1, 1, self.sites)[table.site.str[1:].astype(int)]
        linear = table[["x", "z", "treated"]].to_numpy(float) @ TRUTH.to_numpy()
        rival = self.competing * np.exp(0.3 * table.x.to_numpy())
        return np.exp(linear + self.site_spread * lean), rival

    def risks(self, table, start, times):
        """Rows × times, for someone free of both events at `start` whose features never change."""
        event, rival = (rate[:, None] for rate in self.rates(table))
        hazard = self.baseline(np.maximum(times, start)) - self.baseline(start)
        return event / (event + rival) * -np.expm1(-(event + rival) * hazard)


ONE_ROW = Cohort(sites=3, switching=False, site_spread=0.2)
WHOLE_YEARS = ONE_ROW._replace(
    people=4000, level=np.log(2), visits=146, chosen_horizons=(146, 438, 730)
)
"""Five visits with a baseline hazard of 0.2 from each to the next, as if they were years."""
AGES = ONE_ROW._replace(age_scale=True, level=0.3, chosen_horizons=(60, 70, 80, 90))


def study_of(cohort, method="cox", noise=False, group=None):
    group = cohort.switching if group is None else group
    outcome = {"type": "survival", "entry": "start", "time": "stop", "event": "ill"}
    outcome |= {"horizons": cohort.horizons} | ({"competing": "died"} if cohort.competing else {})
    features = {"x": {"type": "number", "range": [-6, 6]}}
    features |= {name: {"type": "binary"} for name in ("z", "treated")}
    fields = {
        "name": "delayed entry",
        "columns": {"site": "site"} | ({"group": "person"} if group else {}),
        "features": features,
        "outcomes": {"y": outcome},
        "privacy": {"noise": noise},
    }
    return Study.model_validate(fields).with_method(method)


def table_of(cohort, seed):
    """Sorted by site. Whoever has an event before they would enter is never seen."""
    random, count = np.random.default_rng(seed), 4 * cohort.people
    site = random.integers(0, cohort.sites, count)
    people = pd.DataFrame({"site": np.char.add("s", site.astype(str)), "person": range(count)})
    people["x"] = (random.normal(size=count) + np.linspace(-0.4, 0.4, cohort.sites)[site]).round(4)
    people["z"] = random.integers(0, 2, count)
    if cohort.age_scale:
        entry = random.uniform(50, 80, count)
        leaves = entry + random.uniform(4, 12, count)
        switch = random.uniform(45, 110, count)
    else:
        entry = random.uniform(0, 300, count) * (random.random(count) < 0.5)
        leaves = entry + random.uniform(200, 900, count)
        switch = random.exponential(500, count)
    if not cohort.switching:
        switch = np.where(random.random(count) < 0.4, 0, 1e4)
    entry, leaves, switch = map(cohort.next_visit, (entry, leaves, switch))

    before, rival = cohort.rates(people.assign(treated=0))
    after = cohort.rates(people.assign(treated=1))[0]
    luck, at_switch = random.exponential(size=count), cohort.baseline(switch.clip(max=5000))
    later = at_switch + (luck - before * at_switch) / after
    ill = cohort.time_at(np.where(luck < before * at_switch, luck / before, later))
    died = cohort.time_at(random.exponential(size=count) / (rival + 1e-12))
    stop = np.min([ill, died, leaves], axis=0)
    people = people.assign(start=entry, stop=stop, ill=1 * (stop == ill), died=1 * (stop == died))
    people = people.assign(stop=cohort.next_visit(stop), switch=switch)[stop > entry].head(
        cohort.people
    )
    rows = cut(people, people.switch)
    rows["treated"] = 1 * (rows.start >= rows.switch)
    return rows.drop(columns="switch")


def cut(table, times):
    """The same follow-up, with each row cut in two where its time falls inside it."""
    inside = (table.start < times) & (times < table.stop)
    early = table.assign(stop=times, ill=0, died=0)[inside]
    late = table.assign(start=np.where(inside, times, table.start))
    return pd.concat([early, late]).sort_values(["site", "person", "start"], ignore_index=True)


def operating_characteristics(cohort, studies, exact_studies=5):
    """For each term of `cox` with noise, over many studies. Bias is in reported standard errors."""
    fits, widths = [], []
    for seed in range(studies):
        table = table_of(cohort, seed)
        fits.append(coefficients(study_of(cohort, noise=True), table, seed)[0].reindex(TRUTH.index))
        if seed < exact_studies:
            widths.append(coefficients(study_of(cohort), table)[0].standard_error[TRUTH.index])
    errors = pd.DataFrame([fit.coefficient - TRUTH for fit in fits]).reset_index(drop=True)
    spreads = pd.DataFrame([fit.standard_error for fit in fits]).reset_index(drop=True)
    return pd.DataFrame(
        {
            "hazard ratio": np.exp(TRUTH + errors.mean()),
            "bias": errors.mean() / spreads.mean(),
            "coverage": (errors.abs() < 1.96 * spreads).sum() / errors.count(),
            "width": spreads.mean() / pd.DataFrame(widths).mean(),
            "estimated": errors.count() / studies,
        }
    )


def risk_ratios(cohort, table, results, models):
    """The start, and then by horizon the mean risk over the true one: of the shared model, and of
    the sites' own."""
    shared = SiteModel.public(results[MODEL])
    start = shared.study.outcomes["y"].start(shared.nuisance["y"])
    truth = cohort.risks(table, start, np.array(cohort.horizons, float)).mean(axis=0)
    by_shared = shared.probabilities(table[FEATURES].to_numpy(float))
    by_sites = [
        models[site].probabilities(rows[FEATURES].to_numpy(float))
        for site, rows in table.groupby("site")
    ]
    return start, by_shared.mean(axis=0) / truth, np.vstack(by_sites).mean(axis=0) / truth


def risk_accuracy(cohort, method, noise, studies):
    """For each of many studies, `risk_ratios` at the first horizon and at the last."""
    figures = []
    for seed in range(studies):
        table = table_of(cohort, seed)
        fit = trained(study_of(cohort, method, noise), table, seed)
        start, shared, sites = risk_ratios(cohort, table, *fit)
        figures.append([start, shared[0], shared[-1], sites[0], sites[-1]])
    columns = ["start", "shared, first", "shared, last", "sites, first", "sites, last"]
    return pd.DataFrame(figures, columns=columns)
