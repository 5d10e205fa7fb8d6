"""A model given whole, so that a reader can rebuild its predictions from a report.

Pass `specification_of(...)` to a report as `specification`, and include `specification.html`. The
linear predictors are printed from the scorer's table of terms. An outcome type is printed as its
own formula, unless it has a template that puts the steps in words. The page has the steps
and a worked example, and each long table is only a CSV file.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, cast

import numpy as np

from fedgrove_shared.arrays import Floats
from fedgrove_shared.model.scorer import Scorer
from fedgrove_shared.model.terms import Architecture, TermTable
from fedgrove_shared.outcomes.survival import SurvivalOutcome
from fedgrove_shared.reporting.specification.digits import decimals_by_task
from fedgrove_shared.reporting.specification.example import Example, worked_example
from fedgrove_shared.reporting.specification.filed import FiledTable
from fedgrove_shared.reporting.specification.formula import written_formulas
from fedgrove_shared.reporting.specification.lines import lines_of
from fedgrove_shared.reporting.specification.supplements import (
    PrintedNetwork,
    baseline_table,
    printed_network,
)
from fedgrove_shared.reporting.specification.weights import Weights
from fedgrove_shared.study.definition import Study


class Environment(NamedTuple):
    """This is the shared model in one environment. All have the same encoder and subgroups."""

    name: str
    scorer: Scorer
    line: Floats


class Specification(NamedTuple):
    weights: Weights
    line: Floats
    nuisance: Mapping[str, Floats]
    derived: dict[str, str]
    """These are the formulas of the derived variables that the predictors need."""
    example: Example | None
    """A table of terms has a worked example, and a network has `network` instead."""
    network: PrintedNetwork | None

    def prediction_formulas(self, outcome: str) -> dict[str, str]:
        family = self.weights.study.outcomes[outcome]
        return written_formulas(outcome, family, self.nuisance.get(outcome, np.zeros(0)))

    def baseline(self, outcome: str) -> FiledTable:
        """Return the table of a survival outcome's course in time."""
        study = self.weights.study
        positions = study.task_positions(outcome)
        constants = self.weights.constants[0, positions]
        titles = [self.weights.tasks[position] for position in positions]
        family = cast(SurvivalOutcome, study.outcomes[outcome])
        return baseline_table(family, titles, constants, self.nuisance[outcome])


def specification_of(
    study: Study,
    scorer: Scorer,
    line: Floats,
    nuisance: Mapping[str, Floats],
    environments: Sequence[Environment] = (),
) -> Specification:
    """Return the printed model. `line` is tasks × 2: each calibration intercept and slope."""
    structure = scorer.structure()
    table = _in_printed_units(study, structure, line)
    elsewhere = {
        environment.name: _in_printed_units(study, environment.scorer.structure(), environment.line)
        for environment in environments
    }
    lines = lines_of(study, table.encoder)
    weights = Weights(study, lines, table, elsewhere, decimals_by_task(study, nuisance))

    needed = study.derivation.needed_for(study.features)
    derived = {name: formula for name, formula in study.derived.items() if name in needed}
    if isinstance(structure, Architecture):
        network = printed_network(structure, lines)
        return Specification(weights, line, nuisance, derived, example=None, network=network)
    example = worked_example(weights, nuisance)
    return Specification(weights, line, nuisance, derived, example, network=None)


def _in_printed_units(study: Study, structure: TermTable | Architecture, line: Floats) -> TermTable:
    """Return the table of the calibrated linear predictors, each in its `Task.unit`.

    A network has no terms, so only its calibration intercepts appear.
    """
    if isinstance(structure, Architecture):
        constants = np.zeros((1, len(line)))
        weights = np.zeros((1, structure.encoder.width, len(line)))
        structure = TermTable(structure.encoder, [()], constants, weights)
    return structure.rescaled(line).rescaled(np.array([task.line for task in study.tasks], float))
