"""A study with an outcome of every type, its pooled table, and a way to run analyses on them."""

import numpy as np
import pandas as pd

import fedgrove
from explored_people import as_site_table, every_outcome, people

HOSPITALS = ["hull", "leeds", "york"]


def protocol(*analyses, noise=False, **more):
    """Each analysis is its formula, or its keys. It is named a0, a1 and so on."""
    keyed = [{"formula": each} if isinstance(each, str) else each for each in analyses]
    named = [{"name": f"a{number}"} | keys for number, keys in enumerate(keyed)]
    return every_outcome(**{"analysis": named, "privacy": {"noise": noise}} | more)


def hospitals(rows=900, seed=0):
    """The hospitals differ in whom they treat and in how ill people are."""
    table = as_site_table(people(rows, seed))
    random = np.random.default_rng([seed, 1])
    place = random.random(rows) + 0.25 * table.treated + 0.25 * table.ill
    return table.assign(hospital=pd.qcut(place, 3, labels=HOSPITALS).astype(str))


def analysed(table, *analyses, seed=0, out=None, synopsis=None, **keys):
    return fedgrove.analyse(protocol(*analyses, **keys), table, out, seed=seed, synopsis=synopsis)


def of(frame, analysis, index="term"):
    return frame[frame.analysis == analysis].set_index(index)
