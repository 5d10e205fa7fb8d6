"""Seeded cohorts with delayed entry, whose hazards are known."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from confounded import coefficients
from fedgrove_shared.study.definition import Study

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

    @property
    def horizons(self):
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

    before, rival = cohort.rates(people.assign(treated=0))
    after = cohort.rates(people.assign(treated=1))[0]
    luck, at_switch = random.exponential(size=count), cohort.baseline(switch.clip(max=5000))
    later = at_switch + (luck - before * at_switch) / after
    ill = cohort.time_at(np.where(luck < before * at_switch, luck / before, later))
    died = cohort.time_at(random.exponential(size=count) / (rival + 1e-12))
    stop = np.min([ill, died, leaves], axis=0)
    people = people.assign(start=entry, stop=stop, ill=1 * (stop == ill), died=1 * (stop == died))
    people = people.assign(switch=switch)[stop > entry].head(cohort.people)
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
