"""Predictions as a site's report writes them: risks as percentages, and numbers with their unit."""

import re

from fedgrove_client.report.quantities import Quantity
from fedgrove_shared.amounts import with_unit
from fedgrove_shared.features.description import declared_subgroups
from fedgrove_shared.reporting.cells import number
from fedgrove_shared.reporting.titles import subgroup_title, title_of
from fedgrove_shared.stages.subgroups.cells import OTHERS
from fedgrove_shared.study.definition import Study


def digits_for(quantity: Quantity, *values: float) -> int:
    """Return the decimals with which to write these predictions side by side.

    A risk has two significant digits, from the nearer of 0 and 100%, or at most two decimals.
    """
    if not quantity.is_risk:
        return quantity.digits
    distances = [min(value, 1 - value) for value in values]
    nearest = min((distance for distance in distances if distance > 1e-9), default=1)
    return len([limit for limit in (0.0995, 0.00995) if nearest < limit])


def written(quantity: Quantity, value: float, digits: int) -> str:
    """Return a prediction for a table, whose heading has any unit."""
    return f"{value:z.{digits}%}" if quantity.is_risk else number(value, digits)


def amounts(quantity: Quantity, *values: float) -> list[str]:
    """Return predictions for one sentence or cell, all with the same decimals."""
    digits = digits_for(quantity, *values)
    return [written(quantity, value, digits) for value in values]


def span(quantity: Quantity, first: float, second: float) -> str:
    """Return words such as "12% to 17%" or "3.1 to 4.0 points"."""
    start, end = amounts(quantity, first, second)
    return f"{start} to {with_unit(end, quantity.unit)}"


def movement(quantity: Quantity, before: float, after: float) -> str:
    """Return words such as "risk from 12% to 17%"."""
    ends = f"from {span(quantity, before, after)}"
    return f"{quantity.risk_word} {ends}" if quantity.is_risk else ends


def band_words(quantity: Quantity, lowest: float, highest: float) -> str:
    """Return the name of a band of prediction, such as "Predicted risk: 12% to 17%"."""
    predicted = f"Predicted {quantity.risk_word}" if quantity.is_risk else "Prediction"
    return f"{predicted}: {span(quantity, lowest, highest)}"


def predicted_and_observed(quantity: Quantity, predicted: float, observed: float) -> str:
    """Return words such as "13% predicted, 32% observed"."""
    said, seen = amounts(quantity, predicted, observed)
    if quantity.is_risk and not quantity.question.is_yes_or_no:
        # Under delayed entry these are shares of the patients, and not risks by a horizon.
        shares = f"{said} were expected to have the event and {seen} had it"
        return f"while patients were under observation, {shares}"
    return f"{with_unit(said, quantity.unit)} predicted, {seen} observed"


def cell_title(study: Study, name: str) -> str:
    """Return a cell that `subgroups.csv` names, such as "age under 65, sex M", in words."""
    titles = {}
    for group in declared_subgroups(study):
        titles[f"{group.attribute} {group.name}"] = subgroup_title(study, group)
        variable = title_of(study, study.feature_names[group.variable])
        titles[f"{group.attribute} {OTHERS}"] = f"{variable}: {OTHERS}"
    if not titles:
        return name
    parts = "|".join(map(re.escape, sorted(titles, key=len, reverse=True)))
    return re.sub(parts, lambda part: titles[part[0]], name)
