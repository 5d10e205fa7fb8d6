"""A synthetic study of any size, in which every row has its outcomes: the dearest case to fit."""

from pathlib import Path

import numpy as np
import pyarrow
import pyarrow.csv

from fedgrove_shared.study.definition import Study
from fedgrove_shared.study_file import study_text

NUMBERS, BINARIES, CATEGORIES = 6, 21, 6
LEVELS = ("a", "b", "c", "d")
ENVIRONMENTS, FACTORS = 3, 3
OTHER_OUTCOMES = {
    "grade": {"type": "ordinal", "levels": [1, 2, 3]},
    "score": {"type": "number", "range": [-20, 20]},
    "death": {"type": "survival", "time": "days", "event": "died", "horizons": [90, 180]},
}
FORMULA = "event0 ~ binary1 + binary2 + kind0"
EFFECT = "binary1"


def site_names(sites: int) -> list[str]:
    return [f"site-{site:03}" for site in range(sites)]


def study_of(sites: int, events: int, every_type: bool) -> Study:
    environments = min(ENVIRONMENTS, sites // 2)
    return Study.model_validate(
        {
            "name": "synthetic scale",
            "columns": {"id": "id", "site": "site"},
            "environments": {
                f"region-{e}": site_names(sites)[e::environments] for e in range(environments)
            },
            "features": {
                **{f"number{i}": {"type": "number", "range": [-8, 8]} for i in range(NUMBERS)},
                **{f"binary{i}": {"type": "binary"} for i in range(BINARIES)},
                **{f"kind{i}": {"type": "category", "levels": LEVELS} for i in range(CATEGORIES)},
            },
            "population": {
                "age": {"column": "number0", "cuts": [-0.5, 0.7]},
                "sex": {"column": "binary0"},
            },
            "outcomes": {
                **{f"event{i}": {"type": "binary"} for i in range(events)},
                **(OTHER_OUTCOMES if every_type else {}),
            },
            "analysis": [{"name": "main", "formula": FORMULA, "effect": EFFECT}],
        }
    )


def table_of(sites: int, rows: int, events: int) -> pyarrow.Table:
    """Sites differ in who they see, in their rates and in their effects. Subgroups differ too."""
    world, people = np.random.default_rng(0), np.random.default_rng(1)
    site, outcomes = np.arange(rows) % sites, events + len(OTHER_OUTCOMES)
    shares = world.uniform(0.15, 0.5, BINARIES)
    level_effects = world.normal(0, 0.2, (CATEGORIES, len(LEVELS), FACTORS))
    number_effects = world.normal(0, 0.35, (NUMBERS, FACTORS))
    binary_effects = world.normal(0, 0.25, (BINARIES, FACTORS))
    loadings = world.normal(0, 0.6, (FACTORS, outcomes))
    region = np.arange(sites) % ENVIRONMENTS

    def by_site(spread: float, width: int) -> np.ndarray:
        of_regions = world.normal(0, spread, (ENVIRONMENTS, width))[region]
        return (of_regions + world.normal(0, spread, (sites, width)))[site]

    numbers = (people.normal(size=(rows, NUMBERS)) + by_site(0.15, NUMBERS)).round(3)
    binaries = people.random((rows, BINARIES)) < shares
    kinds = people.integers(0, len(LEVELS), (rows, CATEGORIES))
    factors = numbers @ number_effects + (binaries - shares) @ binary_effects
    factors += sum(level_effects[i, kinds[:, i]] for i in range(CATEGORIES))
    factors += by_site(0.1, FACTORS) * numbers[:, [1]]
    factors[:, 0] += 0.3 * (numbers[:, 2] ** 2 - 1)
    factors[:, 1] += 0.5 * numbers[:, 3] * (binaries[:, 0] - shares[0])
    factors[:, 2] += 0.5 * binaries[:, 1] * (numbers[:, 0] > 0.7)
    latent = factors @ loadings + by_site(0.25, outcomes) + people.logistic(size=(rows, outcomes))

    columns = {"id": np.arange(rows), "site": pyarrow.array(site_names(sites)).take(site)}
    for i in range(NUMBERS):
        blank = people.random(rows) < 0.1 if i == NUMBERS - 1 else None
        columns[f"number{i}"] = pyarrow.array(numbers[:, i], mask=blank)
    columns |= {f"binary{i}": binaries[:, i].astype(np.int8) for i in range(BINARIES)}
    columns |= {f"kind{i}": pyarrow.array(LEVELS).take(kinds[:, i]) for i in range(CATEGORIES)}
    for i, threshold in enumerate(np.linspace(0, 3.5, events)):
        columns[f"event{i}"] = (latent[:, i] > threshold).astype(np.int8)
    grade, score, frailty = latent[:, events:].T
    death, last_seen = 300 * np.exp(-frailty / 2), people.uniform(60, 400, rows)
    columns |= {
        "grade": 1 + np.digitize(grade, [0.3, 2.2]),
        "score": score.clip(-20, 20).round(1),
        "days": np.ceil(np.minimum(death, last_seen)),
        "died": (death <= last_seen).astype(np.int8),
    }
    return pyarrow.table(columns)


def write_cohort(
    scratch: Path, sites: int, rows: int, events: int, every_type: bool = False
) -> tuple[Path, Path]:
    """The study file and the table, in a new folder. `events` is how many outcomes are binary."""
    folder = scratch / f"{sites}-{rows}-{events}"
    study, table = folder / "study.toml", folder / "table.csv"
    folder.mkdir()
    study.write_text(study_text(study_of(sites, events, every_type)))
    write_table(table_of(sites, rows, events), table)
    return study, table


def write_table(table: pyarrow.Table, path: Path) -> Path:
    pyarrow.csv.write_csv(table, path, pyarrow.csv.WriteOptions(quoting_style="none"))
    return path
