"""Write six synthetic tables beside their mappings, each in its site's own words and format."""

from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit

PEOPLE = 600
SITES = Path(__file__).parent / "sites"
SYMPTOMS = ["fever", "cough", "breathless"]


def draw_people(seed: int, sickness: float) -> pd.DataFrame:
    """Everything about each person, including what their site never measures."""
    random = np.random.default_rng(seed)

    def chance(log_odds: np.ndarray) -> np.ndarray:
        return (random.random(PEOPLE) < expit(log_odds)).astype(int)

    age = random.integers(1, 90, PEOPLE)
    flu = chance(0.4 - age / 60)
    severity = random.normal(sickness + 0.6 * flu + (age - 45) / 35, 0.8)
    temperature = random.normal(37.1 + 0.9 * flu + 0.15 * severity, 0.5).round(1)
    return pd.DataFrame(
        {
            "id": [f"{number:04}" for number in range(1, PEOPLE + 1)],
            "age": age,
            "sex": random.choice(["female", "male"], PEOPLE),
            "fever": chance(3 * (temperature - 37.7)),
            "cough": chance(1.2 * flu - 0.3),
            "breathless": chance(1.5 * severity - 1.2),
            "temperature": temperature,
            "oxygen": random.normal(96 - 1.8 * severity, 1.5).clip(70, 100).round().astype(int),
            "flu": flu,
            "admitted": chance(1.8 * severity - 2),
        }
    )


def write_tables(folder: Path) -> dict[str, pd.DataFrame]:
    """Returns the whole truth about each site's people."""
    sickness = {"phone-app": -0.4, "web-survey": -0.4, "home-visits": 0, "village-clinic": 0}
    sickness |= {"city-hospital": 0.6, "county-hospital": 0.6}
    people = {site: draw_people(seed, level) for seed, (site, level) in enumerate(sickness.items())}
    self_reported = ["id", "age", "sex", *SYMPTOMS, "flu"]
    examined = [*self_reported, "temperature"]

    app = people["phone-app"][self_reported].astype(dict.fromkeys(SYMPTOMS, bool))
    swab = app["flu"].map({1: "positive", 0: "negative"}).where(app.index % 3 == 0, "not returned")
    names = {"id": "user", "breathless": "short_of_breath", "flu": "swab"}
    app.assign(flu=swab).rename(columns=names).to_parquet(folder / "phone-app.parquet")

    people["web-survey"][self_reported].to_csv(folder / "web-survey.tsv", sep="\t", index=False)

    visits = people["home-visits"][examined]
    visits["Temp (F)"] = (visits.pop("temperature") * 1.8 + 32).round(2)
    visits.to_excel(folder / "home-visits.xlsx", index=False, startrow=2)

    clinic = people["village-clinic"][examined].replace({"female": "femme", "male": "homme"})
    clinic = clinic.rename(columns={"age": "Âge", "sex": "Sexe", "temperature": "Température"})
    clinic.to_csv(
        folder / "village-clinic.csv", sep=";", decimal=",", encoding="cp1252", index=False
    )

    city = people["city-hospital"].rename(columns={"oxygen": "SpO2"})
    destination = np.where(city["SpO2"] < 91, "intensive care", "ward")
    city["admitted"] = np.where(city["admitted"], destination, "home")
    city["sex"] = city["sex"].map({"male": 1, "female": 2})
    city.loc[::20, "SpO2"] = 999
    city.to_stata(folder / "city-hospital.dta", write_index=False)

    people["county-hospital"].to_csv(folder / "county-hospital.csv", index=False)
    return people


if __name__ == "__main__":
    write_tables(SITES)
    print(f"Wrote six synthetic tables to {SITES}")
