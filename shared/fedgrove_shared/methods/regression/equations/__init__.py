"""The equations of a study: one for each task, or for a time to an event one for each cause."""

from dataclasses import replace

from fedgrove_shared.estimation.life_table import COMPETING, EVENT
from fedgrove_shared.methods.regression.equations.cox import Cox, DelayedEntryCox
from fedgrove_shared.methods.regression.equations.glm import (
    Equation,
    Linear,
    Logistic,
    PoissonEquation,
)
from fedgrove_shared.methods.regression.equations.proportional_odds import ProportionalOdds
from fedgrove_shared.outcomes.family import Task
from fedgrove_shared.outcomes.survival import SurvivalOutcome
from fedgrove_shared.study.definition import Study

ANALYSIS = "(analysis)"
"""A study that is cut down to one `[[analysis]]` has this for its method."""
BY_OUTCOME_TYPE = {
    "binary": Logistic,
    "ordinal": Logistic,
    "number": Linear,
    "count": PoissonEquation,
}


def equations_of(study: Study) -> list[Equation]:
    """Return the equations in the order of their first tasks.

    An analysis has just one: all its outcome's levels share it, and a competing event has none.
    """
    by_name: dict[str, Equation] = {}
    for position, task in enumerate(study.tasks):
        new = _equation_for(task, study)
        equation = by_name.get(new.name, new)
        by_name[new.name] = replace(equation, tasks=(*equation.tasks, position))
    equations = list(by_name.values())
    return equations[:1] if study.model.method == ANALYSIS else equations


def serving(equations: list[Equation]) -> list[int]:
    """Return, for each task, the position of the equation whose score it uses."""
    places = {task: place for place, equation in enumerate(equations) for task in equation.tasks}
    return [places[task] for task in sorted(places)]


def _equation_for(task: Task, study: Study) -> Equation:
    outcome = study.outcomes[task.outcome]
    if outcome.type == "ordinal" and study.model.method == ANALYSIS:
        return ProportionalOdds(task.outcome, task.outcome, study)
    if not isinstance(outcome, SurvivalOutcome):
        return BY_OUTCOME_TYPE[outcome.type](task.name, task.outcome, study)
    kind = DelayedEntryCox if outcome.has_entry else Cox
    if task.series == 0:
        return kind(task.outcome, task.outcome, study, cause=EVENT)
    return kind(f"{task.outcome}_competing", task.outcome, study, cause=COMPETING)
