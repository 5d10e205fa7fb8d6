"""A model printed whole, so that a reader can rebuild its predictions from the page.

Pass `specification_of(...)` to a report as `specification`, and include `specification.html`.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from fedgrove_shared.arrays import Floats
from fedgrove_shared.model.scorer import Scorer
from fedgrove_shared.model.terms import Architecture, Terms
from fedgrove_shared.outcomes.survival import SurvivalOutcome
from fedgrove_shared.reporting.specification.baseline import baseline_rows
from fedgrove_shared.reporting.specification.digits import decimals_by_task
from fedgrove_shared.reporting.specification.example import Example, worked_example
from fedgrove_shared.reporting.specification.lines import lines_of
from fedgrove_shared.reporting.specification.network import Network, network_of
from fedgrove_shared.reporting.specification.weights import Weights
from fedgrove_shared.reporting.table import Row
from fedgrove_shared.study.definition import Study


class Environment(NamedTuple):
    """The shared model as it is there. Its encoder and slopes are those of all environments."""

    name: str
    scorer: Scorer
    line: Floats


class Specification(NamedTuple):
    weights: Weights
    line: Floats
    nuisance: Mapping[str, Floats]
    baselines: dict[str, list[Row]]
    """By survival outcome."""
    formulas: dict[str, str]
    """Of the derived variables that the predictors need."""
    example: Example | None
    network: Network | None
    """It has one of these two."""


def specification_of(
    study: Study,
    scorer: Scorer,
    line: Floats,
    nuisance: Mapping[str, Floats],
    environments: Sequence[Environment] = (),
) -> Specification:
    """`line` is tasks × 2: the linear predictor is `line[0] + line[1]·score`."""
    structure = scorer.structure()
    stack = _calibrated(study, structure, line)
    elsewhere = [
        _calibrated(study, own.scorer.structure(), own.line)[:1] - stack[:1] for own in environments
    ]
    stack = np.concatenate([stack, *elsewhere])
    groups = structure.groups if isinstance(structure, Terms) else [()]
    names = [own.name for own in environments]
    lines, decimals = lines_of(study, structure.encoder), decimals_by_task(study, nuisance)
    weights = Weights(study, lines, groups, names, stack, decimals)

    baselines = {
        name: baseline_rows(name, outcome, stack[0, 0, study.task_positions(name)], nuisance[name])
        for name, outcome in study.outcomes.items()
        if isinstance(outcome, SurvivalOutcome)
    }
    needed = study.derivation.needed_for(study.features)
    formulas = {name: formula for name, formula in study.derived.items() if name in needed}
    example = worked_example(weights, nuisance) if isinstance(structure, Terms) else None
    network = network_of(structure, lines) if isinstance(structure, Architecture) else None
    return Specification(weights, line, nuisance, baselines, formulas, example, network)


def _calibrated(study: Study, structure: Terms | Architecture, line: Floats) -> Floats:
    """As `Terms.weights`, but of the linear predictor in each `Task.unit`.

    A network has no terms, so only its constant is not 0.
    """
    origin, span = np.array([task.line for task in study.tasks], float).T
    none = np.zeros((1, 1 + structure.encoder.width, len(line)))
    raw = structure.weights if isinstance(structure, Terms) else none
    weights: Floats = raw * span * line[:, 1]
    weights[0, 0] += origin + span * line[:, 0]
    return weights
