"""Made-up survival tables, in the layouts that people have."""

import numpy as np
import pandas as pd


def one_row_each(people=300, seed=0):
    """`cause` is 0 for censored, and 1 or 2 for an event."""
    random = np.random.default_rng(seed)
    treated = random.integers(2, size=people)
    times = random.exponential([900, 1500, 500], (people, 3))
    times[:, 2] *= 1 + treated
    return pd.DataFrame(
        {
            "id": np.arange(people) + 1,
            "age": random.integers(30, 85, people),
            "treated": treated,
            "time": np.ceil(times.min(axis=1)).astype(int) + 1,
            "cause": times.argmin(axis=1),
        }
    )


def start_stop(people=300, seed=0):
    """Each person has up to three rows, and only the last can end in death."""
    random = np.random.default_rng(seed)
    rows = []
    for person in one_row_each(people, seed).itertuples():
        stops = sorted({*random.integers(1, person.time, random.integers(3)), person.time})
        for start, stop in zip([0, *stops], stops, strict=False):
            died = int(stop == person.time and person.cause > 0)
            rows.append((person.id, person.age, person.treated, start, stop, died))
    return pd.DataFrame(rows, columns=["id", "age", "treated", "tstart", "tstop", "status"])
