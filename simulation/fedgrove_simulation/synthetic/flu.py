"""A synthetic flu study, drawn from the selection diagram of the population-aware hierarchy paper.

    recruitment ← age, sex → flu → symptoms ← environment
                  age, sex → symptoms

The risk of flu given age and sex is the same everywhere, so sites differ in prevalence only by
whom they recruit. The four sites have the sizes and case counts of the paper's four data sets.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit

from fedgrove_shared.study.definition import Study

SYMPTOMS = {
    "fever": "Fever",
    "cough": "Cough",
    "muscle_pain": "Muscle pain",
    "sore_throat": "Sore throat",
}
AGE_EDGES = np.array([0, 5, 16, 45, 65, 91])
RISK = np.array([[0.58, 0.62], [0.71, 0.73], [0.59, 0.57], [0.25, 0.23], [0.14, 0.14]])
"""This is age bands × (female, male)."""

# Log-odds of each symptom: a rate without flu, plus what flu adds in each age band and for men.
WITHOUT_FLU = np.array([-1.4, -0.3, -1.2, -0.4])
FLU_ADDS = np.array(
    [
        [2.6, 0.9, 0.1, 0.0],
        [2.3, 1.2, 0.6, 0.6],
        [1.7, 1.3, 1.4, 0.4],
        [1.3, 1.5, 1.3, 0.2],
        [0.6, 1.7, 0.7, 0.0],
    ]
)
FLU_ADDS_FOR_MEN = np.array([0.3, 0.0, -0.4, -0.3])
OVER_REPORTING = {
    "citizen-science": np.array([0.8, 0.3, 0.6, 0.7]),
    "health-worker": np.zeros(len(SYMPTOMS)),
}
"""This is added for people without flu, since self-reported symptoms are less specific."""
SITE_DEVIATION = 0.25


class _Site(NamedTuple):
    environment: str
    people: int
    cases: int
    age_shares: tuple[float, ...]
    """These are chosen so that `RISK` implies the site's prevalence."""
    male_share: float


SITES = {
    "citizen-1": _Site("citizen-science", 520, 291, (0.02, 0.10, 0.79, 0.06, 0.03), 0.35),
    "citizen-2": _Site("citizen-science", 915, 567, (0.13, 0.49, 0.30, 0.05, 0.03), 0.45),
    "health-worker-1": _Site("health-worker", 4954, 1471, (0.03, 0.06, 0.14, 0.47, 0.30), 0.42),
    "health-worker-2": _Site("health-worker", 1281, 787, (0.22, 0.47, 0.22, 0.06, 0.03), 0.48),
}


def flu_cohort(seed: int = 0) -> tuple[Study, pd.DataFrame]:
    """Return the study, and one table of all four sites in which every row has its outcome."""
    random = np.random.default_rng(seed)
    table = pd.concat([_draw_site(name, random) for name in SITES], ignore_index=True)
    table.insert(0, "id", [f"F{number:05}" for number in range(1, len(table) + 1)])
    study = {
        "name": "synthetic-flu",
        "columns": {"id": "id", "site": "site"},
        "environments": {
            environment: [name for name, site in SITES.items() if site.environment == environment]
            for environment in OVER_REPORTING
        },
        "features": {
            "age": {"type": "number", "range": [0, 110], "label": "Age", "unit": "years"},
            "sex": {"type": "category", "levels": ["female", "male"], "label": "Sex"},
            **{name: {"type": "binary", "label": label} for name, label in SYMPTOMS.items()},
        },
        "population": {
            "age": {"column": "age", "cuts": AGE_EDGES[1:-1].tolist()},
            "sex": {"column": "sex"},
        },
        "outcomes": {"flu": {"type": "binary", "label": "Flu"}},
    }
    return Study.model_validate(study), table


def _draw_site(name: str, random: np.random.Generator) -> pd.DataFrame:
    site = SITES[name]
    recruited = np.outer(site.age_shares, [1 - site.male_share, site.male_share])
    # Drawing age and sex given flu, by Bayes' rule, makes the number of cases exact.
    flu = random.permutation(site.people) < site.cases
    subgroup = np.empty(site.people, int)
    for people, weights in ((flu, recruited * RISK), (~flu, recruited * (1 - RISK))):
        subgroup[people] = random.choice(RISK.size, people.sum(), p=weights.ravel() / weights.sum())
    band, male = np.divmod(subgroup, 2)

    own_rate, own_effect = random.normal(0, SITE_DEVIATION, (2, len(SYMPTOMS)))
    with_flu = FLU_ADDS[band] + np.outer(male, FLU_ADDS_FOR_MEN) + own_effect
    added = np.where(flu[:, None], with_flu, OVER_REPORTING[site.environment])
    reported = random.random(added.shape) < expit(WITHOUT_FLU + own_rate + added)
    return pd.DataFrame(
        {
            "site": name,
            "age": random.integers(AGE_EDGES[band], AGE_EDGES[band + 1]),
            "sex": np.where(male, "male", "female"),
            **dict(zip(SYMPTOMS, reported.T.astype(int), strict=True)),
            "flu": flu.astype(int),
        }
    )
