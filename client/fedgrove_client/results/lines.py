"""The rows of a site report's tables, with risks as percentages and numbers in their own units."""

from collections.abc import Mapping

from fedgrove_client.results.accuracy import GroupCheck
from fedgrove_client.results.benefit import Benefit, Comparison
from fedgrove_client.results.checks import Check
from fedgrove_client.results.effects import Drivers
from fedgrove_client.results.quantities import Quantity
from fedgrove_shared.reporting.cells import Cell, cell, estimate, number, shown, withheld
from fedgrove_shared.reporting.table import Entry, Row
from fedgrove_shared.study.definition import Study


def amount(value: float, quantity: Quantity) -> str:
    """A risk has two significant digits, from the nearer of 0 and 100%, or at most two decimals."""
    if not quantity.is_risk:
        return cell(float(value))
    nearest = float(min(value, 1 - value))
    digits = (1e-9 < nearest < 0.0995) + (1e-9 < nearest < 0.00995)
    return f"{value:z.{digits}%}"


def movement(before: float, after: float, quantity: Quantity) -> str:
    """Such as "risk from 12% to 17%"."""
    ends = f"from {amount(before, quantity)} to {amount(after, quantity)}"
    return f"risk {ends}" if quantity.is_risk else f"{ends} {quantity.unit}".strip()


def miss(quantity: Quantity, check: Check) -> str:
    """Such as "too low for death (9.1% predicted, 14% observed)"."""
    said, seen = (amount(float(own.value or 0), quantity) for own in _means(quantity, check))
    return f"{check.miss} for {quantity.title} ({said} predicted, {seen} observed)"


def of_benefit(benefit: Benefit, study: Study) -> list[Row]:
    def entries(title: str, own: Comparison | None) -> list[Entry]:
        both = (
            [shown(number(it, 2), it) for it in (own.alone, own.federated)] if own else [None] * 2
        )
        return [title, *both, estimate(own.gain if own else None, 3, "+")]

    rows = [Row(entries(one.title, benefit.tasks[one.name])) for one in study.measures]
    if len(rows) > 1:
        rows.append(Row(entries("All outcomes together", benefit.overall), total=True))
    return rows


def of_checks(checks: Mapping[str, Check], asked: list[Quantity]) -> list[list[Entry]]:
    return [
        [
            quantity.title,
            _counts(check),
            estimate(check.concordance, 2) if quantity.is_ranked else None,
            *_means(quantity, check),
            estimate(check.observed_expected, 2) if quantity.is_risk else None,
            _warning("near chance" * check.is_useless, check.miss),
        ]
        for quantity, check in zip(asked, checks.values(), strict=True)
    ]


def of_groups(quantity: Quantity, everyone: Check, groups: list[GroupCheck]) -> list[Row]:
    def row(name: str, check: Check, finding: str) -> Row:
        figures = _counts(check), estimate(check.concordance, 2), *_means(quantity, check)
        entries = [name, *figures, _warning(finding, check.miss)]
        return Row(entries, quantity.title, total=check is everyone)

    return [
        row("Everyone", everyone, "near chance" * everyone.is_useless),
        *(row(name, own, "ranked less well" * lags) for name, own, lags in groups if own.observed),
    ]


def of_effects(drivers: Drivers) -> list[list[Entry]]:
    quantity, before, effects = drivers

    def difference(change: float) -> Cell:
        if quantity.is_risk:
            return shown(number(100 * change, 1, "+"), change, "points")
        return shown("+" * (change > 0) + cell(float(f"{change:.3g}")), change, quantity.unit)

    return [
        [
            own.change.words,
            shown(movement(before, own.after, quantity), own.after, before=before),
            difference(own.after - before),
        ]
        for own in effects
    ]


def _counts(check: Check) -> Cell:
    if check.events is None:
        return shown(f"{check.records:,}", check.records, "known")
    return shown(f"{check.events:,}", check.events, f"of {check.records:,}", of=check.records)


def _means(quantity: Quantity, check: Check) -> tuple[Cell, Cell]:
    """Predicted, and observed."""
    if check.predicted is None or not (seen := check.observed):
        return withheld(), withheld()
    ends = f"({amount(seen.low, quantity)} to {amount(seen.high, quantity)})"
    observed = shown(amount(seen.value, quantity), seen.value, ends, low=seen.low, high=seen.high)
    return shown(amount(check.predicted, quantity), check.predicted), observed


def _warning(*findings: str | None) -> Cell | None:
    words = "; ".join(filter(None, findings)).capitalize()
    return Cell(f"<mark>{words}</mark>", {"": words}, 8) if words else None
