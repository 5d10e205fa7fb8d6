"""What standardising needs of any rows: their subgroups, and their columns under each arm.

A standardised mean is that of the model's predictions for some people, had they all been in one arm
(the g-formula: Hernán and Robins, 2020, chapter 13).
"""

from collections.abc import Iterator

import numpy as np

from fedgrove_shared.analysis.people import Columns
from fedgrove_shared.analysis.terms import FormulaModel
from fedgrove_shared.arrays import Floats, Ints
from fedgrove_shared.estimation.likelihoods import POISSON
from fedgrove_shared.features.description import declared_subgroups
from fedgrove_shared.features.encoder import Subgroup
from fedgrove_shared.methods.regression.coefficients import WITHOUT_FIGURES, Status
from fedgrove_shared.study.definition import Study
from fedgrove_shared.study.protocol import ParsedAnalysis
from fedgrove_shared.variables import Number


def subgroups_of(analysis: ParsedAnalysis, study: Study) -> list[Subgroup]:
    """Return those between which the formula lets the effect differ.

    They are the levels of each feature that it crosses with the effect, or a number's bands under
    `[population]`.
    """
    effect = analysis.declared.effect
    subgroups = []
    for name in analysis.features:
        if effect is None or name == effect or not analysis.formula.crosses(effect, name):
            continue
        feature = study.features[name]
        variable = study.feature_names.index(name)
        if isinstance(feature, Number):
            subgroups += [band for band in declared_subgroups(study) if band.variable == variable]
        else:
            subgroups += [
                Subgroup(attribute=name, name=label, variable=variable, low=level, high=level + 1)
                for level, label in enumerate(feature.levels)
            ]
    return subgroups


def group_titles(model: FormulaModel) -> list[str]:
    """Return that of everyone, which is empty, and then each subgroup's."""
    subgroups = subgroups_of(model.analysis, model.whole_study)
    return ["", *map(group_title, subgroups)]


def group_title(subgroup: Subgroup) -> str:
    return f"{subgroup.attribute} = {subgroup.name}"


def group_members(model: FormulaModel, variables: Columns) -> Floats:
    """Return rows × groups: 1 if the row is in the group, and otherwise 0."""
    study = model.whole_study
    members = [np.ones(len(variables[model.analysis.features[0]]), bool)]
    for subgroup in subgroups_of(model.analysis, study):
        values = variables[study.feature_names[subgroup.variable]]
        members.append((subgroup.low <= values) & (values < subgroup.high))
    return np.array(members, float).T


def arm_members(model: FormulaModel, variables: Columns) -> Floats:
    """Return rows × arms in the same way, for the arm that each row really has."""
    arms = variables[str(model.analysis.declared.effect)]
    return np.equal(arms[:, None], np.arange(len(model.analysis.arms))).astype(float)


def under_each_arm(model: FormulaModel, variables: Columns) -> Iterator[Floats]:
    """Yield rows × columns of z, as if every row had each arm in turn."""
    effect = str(model.analysis.declared.effect)
    for arm in range(len(model.analysis.arms)):
        yield model.columns(variables | {effect: np.full(len(variables[effect]), float(arm))})


def target_count(model: FormulaModel) -> int:
    """Return how many means are standardised.

    Cox's model predicts none without each site's hazard. With noise a rate is left out too, since
    the bounds that hold a count and its exposure leave their level far less sure than any ratio.
    """
    equation = model.equation
    is_noisy_rate = model.study.privacy.noise and equation.likelihood == POISSON
    return 1 + equation.further_terms if equation.has_intercept and not is_noisy_rate else 0


def arm_statuses(model: FormulaModel, statuses: Ints) -> Ints:
    """Return each arm's, from that of its own coefficient among the design's.

    The reference has no coefficient, so it is in doubt only if all the other arms are.
    """
    effect = model.analysis.declared.effect
    later = [
        status
        for coefficient, status in zip(model.design.coefficients, statuses, strict=True)
        if len(coefficient.term) == 1 and effect in coefficient.levels
    ]
    first = later[0] if all(later) else Status.ESTIMATED
    of_arms = np.array([first, *later])
    return np.where(np.isin(of_arms, WITHOUT_FIGURES), Status.ESTIMATED, of_arms)
