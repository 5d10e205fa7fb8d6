"""The rows of a site report's tables, with risks as percentages and numbers in their own units."""

from collections.abc import Mapping

from fedgrove_client.report.accuracy import GroupCheck
from fedgrove_client.report.benefit import AloneAndJoined, Benefit
from fedgrove_client.report.checks import Check
from fedgrove_client.report.effects import Drivers
from fedgrove_client.report.quantities import Quantity
from fedgrove_shared.reporting.cells import Cell, estimate, number, shown, withheld
from fedgrove_shared.reporting.findings import USEFUL
from fedgrove_shared.reporting.table import Entry, Row
from fedgrove_shared.study.definition import Study

NEAR_CHANCE = "near chance"


def amount(value: float, quantity: Quantity) -> str:
    """A risk has two significant digits, from the nearer of 0 and 100%, or at most two decimals."""
    if not quantity.is_risk:
        return number(value, quantity.digits)
    nearest = float(min(value, 1 - value))
    digits = len([limit for limit in (0.0995, 0.00995) if 1e-9 < nearest < limit])
    return f"{value:z.{digits}%}"


def movement(before: float, after: float, quantity: Quantity) -> str:
    """Such as "risk from 12% to 17%"."""
    ends = f"from {amount(before, quantity)} to {amount(after, quantity)}"
    return f"risk {ends}" if quantity.is_risk else f"{ends} {quantity.unit}".strip()


def miss(quantity: Quantity, check: Check) -> str:
    """Such as "too low for death (9.1% predicted, 14% observed)"."""
    said, seen = (amount(float(mean.value or 0), quantity) for mean in _means(quantity, check))
    return f"{check.miss} for {quantity.title} ({said} predicted, {seen} observed)"


def of_benefit(benefit: Benefit, study: Study) -> list[Row]:
    def entries(title: str, compared: AloneAndJoined | None) -> list[Entry]:
        if not compared:
            return [title, None, None, withheld()]
        alone, ours = (
            shown(number(value), value) for value in (compared.alone, compared.federated)
        )
        ours = _flagged(ours, NEAR_CHANCE if compared.federated < USEFUL else None)
        return [title, alone, ours, estimate(compared.gain, 3, "+")]

    rows = [Row(entries(measure.title, benefit.tasks[measure.name])) for measure in study.measures]
    if len(rows) > 1:
        rows.append(Row(entries("All outcomes together", benefit.overall), total=True))
    return rows


def of_checks(checks: Mapping[str, Check], asked: list[Quantity]) -> list[list[Entry]]:
    return [
        [
            quantity.title,
            *_figures(quantity, check, NEAR_CHANCE if check.is_useless else ""),
            estimate(check.observed_expected, 2) if check.events is not None else None,
        ]
        for quantity, check in zip(asked, checks.values(), strict=True)
    ]


def of_groups(quantity: Quantity, everyone: Check, groups: list[GroupCheck]) -> list[Row]:
    first = _figures(quantity, everyone, NEAR_CHANCE if everyone.is_useless else "")
    return [Row(["Everyone", *first], quantity.title, total=True)] + [
        Row([name, *_figures(quantity, check, "worse than others" if lags else "")], quantity.title)
        for name, check, lags in groups
        if check.observed
    ]


def of_effects(drivers: Drivers) -> list[list[Entry]]:
    quantity, before, effects = drivers

    def result(after: float) -> Cell:
        points = number(100 * (after - before), 1, "+") + " points"
        by = points if quantity.is_risk else number(after - before, quantity.digits, "+")
        return shown(movement(before, after, quantity), after, f"({by})", before=before)

    return [[effect.change.words, result(effect.after)] for effect in effects]


def _figures(quantity: Quantity, check: Check, warning: str) -> list[Entry]:
    """The count, the concordance with its `warning`, and the two means."""
    counts = shown(f"{check.records:,}", check.records, "known")
    if check.events is not None:
        among = f"{'of' if quantity.is_risk else 'events in'} {check.records:,}"
        counts = shown(f"{check.events:,}", check.events, among, of=check.records)
    ranked = _flagged(estimate(check.concordance, 2), warning) if quantity.is_ranked else None
    said, seen = _means(quantity, check)
    return [counts, ranked, _flagged(said, check.miss), seen]


def _means(quantity: Quantity, check: Check) -> tuple[Cell, Cell]:
    """Predicted, and observed."""
    if check.predicted is None or not (seen := check.observed):
        return withheld(), withheld()
    ends = f"({amount(seen.low, quantity)} to {amount(seen.high, quantity)})"
    observed = shown(amount(seen.value, quantity), seen.value, ends, low=seen.low, high=seen.high)
    return shown(amount(check.predicted, quantity), check.predicted), observed


def _flagged(cell: Cell, warning: str | None) -> Cell:
    if not warning:
        return cell
    html = f"{cell.html}<br><mark>{warning}</mark>"
    return Cell(html, {**cell.values, "warning": warning}, max(cell.width, len("chance")))
