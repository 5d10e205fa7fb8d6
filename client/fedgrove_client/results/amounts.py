"""Risks as percentages, and numbers in their own units, for a site's report."""

from fedgrove_client.results.checks import Check
from fedgrove_client.results.quantities import Quantity
from fedgrove_shared.numerics.intervals import Estimate
from fedgrove_shared.reporting.cells import Cell, cell, number, shown, withheld


def amount(value: float, quantity: Quantity) -> str:
    """A risk has two significant digits, counted from the nearer of 0 and 100%, or two decimals."""
    if not quantity.is_risk:
        return cell(float(value))
    nearest = min(value, 1 - value)
    return (
        f"{100 * value:z.{0 if nearest >= 0.0995 or nearest <= 0 else 1 + (nearest < 0.00995)}f}%"
    )


def counts(check: Check) -> Cell:
    if check.events is None:
        return shown(f"{check.records:,}", check.records, "known")
    return shown(f"{check.events:,}", check.events, f"of {check.records:,}", of=check.records)


def point(value: float | None, quantity: Quantity) -> Cell:
    return withheld() if value is None else shown(amount(value, quantity), value)


def interval(found: Estimate | None, quantity: Quantity) -> Cell:
    if not found:
        return withheld()
    ends = f"({amount(found.low, quantity)} to {amount(found.high, quantity)})"
    return shown(amount(found.value, quantity), found.value, ends, low=found.low, high=found.high)


def movement(before: float, after: float, quantity: Quantity) -> Cell:
    """Such as "risk from 12% to 17%"."""
    ends = f"from {amount(before, quantity)} to {amount(after, quantity)}"
    words = f"risk {ends}" if quantity.is_risk else f"{ends} {quantity.unit}".strip()
    return shown(words, float(after), before=float(before))


def difference(change: float, quantity: Quantity) -> Cell:
    if quantity.is_risk:
        return shown(number(100 * change, 1, "+"), float(change), "points")
    return shown("+" * int(change > 0) + cell(float(f"{change:.3g}")), float(change), quantity.unit)


def warning(*findings: str | bool | None) -> Cell | None:
    """Of those that are words."""
    if not (words := "; ".join(own for own in findings if isinstance(own, str)).capitalize()):
        return None
    return Cell(f"<mark>{words}</mark>", {"": words}, 8)
