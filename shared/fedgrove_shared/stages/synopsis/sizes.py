"""How many people a synopsis has with each outcome known, and how many events."""

import numpy as np

from fedgrove_shared.metrics.measures.classification import Classification
from fedgrove_shared.metrics.measures.survival import Survival
from fedgrove_shared.stages.tabulate.coordinator import Sizes
from fedgrove_shared.synopsis.stored import Synopsis
from fedgrove_shared.synopsis.tabulation import outcome_values


def sizes_in(synopsis: Synopsis) -> Sizes:
    sizes: Sizes = {}
    for measure in synopsis.study.measures:
        if not synopsis.has(measure.outcome):
            continue
        population = synopsis.population_with([measure.outcome])
        values = outcome_values(synopsis, population, measure.outcome)
        events = None
        if isinstance(measure, Classification | Survival):
            level = measure.level if isinstance(measure, Classification) else 1
            events = float(population.weights @ (values >= level))
        sizes[measure.name] = float(population.weights @ ~np.isnan(values)), events
    return sizes
