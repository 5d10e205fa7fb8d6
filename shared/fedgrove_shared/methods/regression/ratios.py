"""A regression's terms in the study's own words and units, for a report's table of ratios."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from fedgrove_shared.arrays import Floats
from fedgrove_shared.features.encoder import Column
from fedgrove_shared.methods.regression.coefficients import LARGEST_LOG, Regression
from fedgrove_shared.methods.regression.equations import equations_of
from fedgrove_shared.methods.regression.equations.glm import Equation
from fedgrove_shared.metrics.intervals import Z
from fedgrove_shared.outcomes.survival import SurvivalOutcome
from fedgrove_shared.reporting import titles
from fedgrove_shared.reporting.ratios import Ratios, TermEffect
from fedgrove_shared.stages.method import Table
from fedgrove_shared.study.definition import Study
from fedgrove_shared.variables import Number


class Contrast(NamedTuple):
    """This is what one term compares, such as "Age, per 10 years"."""

    words: str
    step: float
    """The coefficient is multiplied by this: a number's step, or 1 for a level."""


def ratios_of(study: Study, regression: Regression, coefficients: Table, line: Floats) -> Ratios:
    """`coefficients` is the regression's own table, and `line` the printed model's calibration."""
    equations = equations_of(study)
    ratio_name = equations[0].ratio_name
    columns = regression.encoder.columns
    contrasts = [_contrast(study, column, columns) for column in columns]
    in_model = regression.model_coefficients(study, line)
    lines = {(entry["task"], entry["term"]): entry for entry in coefficients}
    unused = set(range(len(study.features))) - {column.variable for column in columns}

    def on_scale(values: Sequence[float] | Floats, step: float) -> Any:
        stepped = step * np.array(values)
        if ratio_name:
            stepped = np.exp(stepped.clip(-LARGEST_LOG, LARGEST_LOG))
        return tuple(stepped.tolist())

    effects = []
    for equation in equations:
        outcome = _outcome_title(equation)
        by_column = zip(columns, contrasts, in_model[:, equation.tasks], strict=True)
        for column, (words, step), by_task in by_column:
            entry: dict[str, Any] = lines[equation.name, column.name]
            estimate = None
            if (value := entry["coefficient"]) is not None:
                margin = Z * entry["standard_error"]
                estimate = on_scale([value, value - margin, value + margin], step)
            effects.append(
                TermEffect(outcome, words, estimate, on_scale(by_task, step), entry["note"])
            )
        for variable in sorted(unused):
            name = study.feature_names[variable]
            note = str(lines[equation.name, name]["note"])
            effects.append(TermEffect(outcome, titles.title_of(study, name), None, (), note))
    if not ratio_name:
        return Ratios("Difference", 0, effects)
    return Ratios(ratio_name.replace("_", " ").capitalize(), 1, effects)


def _contrast(study: Study, column: Column, columns: Sequence[Column]) -> Contrast:
    name = study.feature_names[column.variable]
    feature = study.features[name]
    title = titles.title_of(study, name)
    if not isinstance(feature, Number):
        # Release 0.1.0 stored no reference levels, so they are found as those with no indicator.
        indicated = {
            other.knots[int(np.argmax(other.heights))]
            for other in columns
            if other.variable == column.variable and other.role != "missing"
        }
        levels = enumerate(feature.level_words)
        reference = " or ".join(words for level, words in levels if level not in indicated)
        return Contrast(f"{titles.indicator_title(study, column)} vs {reference}", 1)
    if column.role == "missing":
        return Contrast(f"{title}: {titles.BLANK} vs the mean", 1)
    return Contrast(f"{title}, {titles.per_step(feature)}", titles.ratio_step(feature))


def _outcome_title(equation: Equation) -> str:
    study = equation.study
    family = study.outcomes[equation.outcome]
    title = titles.title_of(study, equation.outcome)
    if isinstance(family, SurvivalOutcome):
        return family.competing_title(equation.outcome) if equation.task.series else title
    if equation.ratio_name:
        return equation.task.title
    return titles.heading_of(study, equation.outcome)
