"""Write the manual's spreadsheets, of made-up patients who came to hospital with pneumonia."""

import numpy as np
import pandas as pd

HOSPITALS = {"ashford": 1500, "brindle": 1100, "calder": 800, "dunmere": 450, "elstow": 150}


def patients(hospitals: list[str], first: int) -> pd.DataFrame:
    random, rows = np.random.default_rng(first), len(hospitals)
    age, oxygen = random.normal(66, 15, rows).clip(18, 99), 100 - random.gamma(4, 1.75, rows)
    breaths, urea = random.normal(22, 5, rows).clip(10, 50), random.lognormal(1.9, 0.4, rows)
    confused = random.random(rows) < 0.15
    smoking = random.choice(["never", "former", "current"], rows, p=[0.45, 0.35, 0.2])
    severity = (age - 66) / 25 - (oxygen - 93) / 6 + (breaths - 22) / 12 + np.log(urea / 6.7)
    log_odds = -2.1 + severity + 0.9 * confused + 0.4 * (smoking == "current")
    intensive_care = random.logistic(log_odds) > 0
    return pd.DataFrame(
        {
            "patient": [f"P{first + number:05}" for number in range(rows)],
            "hospital": hospitals,
            "age": age.round(),
            "sex": random.choice(["female", "male"], rows),
            "smoking": smoking,
            "confused": np.where(confused, "yes", "no"),
            "breaths": breaths.round(),
            "oxygen": oxygen.round(),
            "urea": np.where(random.random(rows) < 0.1, 999, urea.round(1)),
            "days_in_hospital": 1 + random.poisson(4 + 9 * intensive_care),
            "intensive_care": np.where(intensive_care, "yes", "no"),
        }
    )


if __name__ == "__main__":
    everyone = [name for name, rows in HOSPITALS.items() for _ in range(rows)]
    hindsight = ["days_in_hospital", "intensive_care"]
    for name, table in {
        "patients.xlsx": patients(everyone, first=1),
        "today.xlsx": patients(["elstow"] * 5, first=10_001).drop(columns=hindsight),
        "next-year.xlsx": patients(everyone, first=20_001),
        "farrow.xlsx": patients(["farrow"] * 200, first=30_001),
    }.items():
        table.to_excel(name, index=False)
        print(f"Wrote {name}: {len(table):,} rows.")
