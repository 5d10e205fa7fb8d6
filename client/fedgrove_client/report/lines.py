"""The rows of a site report's tables, with risks as percentages and numbers in their own units."""

from collections.abc import Mapping, Sequence

from fedgrove_client.report.accuracy import GroupCheck
from fedgrove_client.report.benefit import AloneAndJoined, Benefit
from fedgrove_client.report.checks import Check
from fedgrove_client.report.conclusions import GAIN_DECIMALS
from fedgrove_client.report.effects import Change, Drivers
from fedgrove_client.report.quantities import Quantity
from fedgrove_client.report.wording import digits_for, movement, written
from fedgrove_shared.metrics.intervals import Estimate
from fedgrove_shared.reporting.cells import Cell, estimate, number, shown, withheld
from fedgrove_shared.reporting.findings import USEFUL
from fedgrove_shared.reporting.table import Entry, Row
from fedgrove_shared.study.definition import Study

NEAR_CHANCE = "near chance"


def gain(difference: Estimate) -> Cell:
    """Return a gain in concordance, as both the top box and the table give it."""
    return estimate(difference, GAIN_DECIMALS, "+")


def of_benefit(benefit: Benefit, study: Study) -> list[Row]:
    def entries(title: str, compared: AloneAndJoined | None) -> list[Entry]:
        if not compared:
            return [title, None, None, withheld()]
        alone, ours = (
            shown(number(value, GAIN_DECIMALS), value)
            for value in (compared.alone, compared.federated)
        )
        ours = _flagged(ours, NEAR_CHANCE if compared.federated < USEFUL else None)
        return [title, alone, ours, gain(compared.gain)]

    rows = [Row(entries(measure.title, benefit.tasks[measure.name])) for measure in study.measures]
    if len(rows) > 1:
        rows.append(Row(entries("All outcomes together", benefit.overall), total=True))
    return rows


def of_checks(checks: Mapping[str, Check], asked: list[Quantity]) -> list[list[Entry]]:
    rows: list[list[Entry]] = []
    for quantity in asked:
        check = checks[quantity.name]
        ratio = estimate(check.observed_expected, 2) if check.events is not None else None
        rows.append([quantity.heading, *_of_everyone(quantity, check), ratio])
    return rows


def of_groups(quantity: Quantity, everyone: Check, groups: Sequence[GroupCheck]) -> list[Row]:
    rows = [Row(["Everyone", *_of_everyone(quantity, everyone)], quantity.heading, total=True)]
    for group in groups:
        check = group.check
        if not check.observed:
            continue
        ranking = None
        if not group.is_band:
            warning = "worse than others" if group.lags else None
            ranking = _flagged(estimate(check.concordance, 2), warning)
        entries = [group.name, _counts(quantity, check), ranking, *_means(quantity, check)]
        rows.append(Row(entries, quantity.heading))
    return rows


def of_effects(drivers: Drivers) -> list[list[Entry]]:
    quantity, before, effects = drivers
    rows: list[list[Entry]] = []
    for effect in effects:
        change = effect.change
        after = effect.after
        digits = digits_for(quantity, before, after)
        if quantity.is_risk:
            # The difference is that of the two figures as printed, so that the cell adds up.
            points = round(100 * after, digits) - round(100 * before, digits)
            by = f"{number(points, digits, '+')} points"
        else:
            by = number(round(after, digits) - round(before, digits), digits, "+")
        result = shown(movement(quantity, before, after), after, f"({by})", before=before)
        common = None if change.usual else shown(how_common(change), change.share)
        rows.append(
            [change.words, common, _flagged(result, "unsure" if change.is_unsure else None)]
        )
    return rows


def how_common(change: Change) -> str:
    return "under 1%" if change.share < 0.01 else f"{change.share:.0%}"


def _of_everyone(quantity: Quantity, check: Check) -> list[Entry]:
    ranking = None
    if quantity.is_ranked:
        warning = NEAR_CHANCE if check.is_useless else None
        ranking = _flagged(estimate(check.concordance, 2), warning)
    return [_counts(quantity, check), ranking, *_means(quantity, check)]


def _counts(quantity: Quantity, check: Check) -> Cell:
    if check.events is None:
        return shown(f"{check.records:,}", check.records, "known")
    among = f"{'of' if quantity.is_risk else 'events in'} {check.records:,}"
    return shown(f"{check.events:,}", check.events, among, of=check.records)


def _means(quantity: Quantity, check: Check) -> tuple[Cell, Cell]:
    """Return what was predicted, with any miss, and what was observed, with the same decimals."""
    if check.predicted is None or not (seen := check.observed):
        return withheld(), withheld()
    digits = digits_for(quantity, check.predicted, seen.value)
    predicted, observed, low, high = (
        written(quantity, value, digits)
        for value in (check.predicted, seen.value, seen.low, seen.high)
    )
    return (
        _flagged(shown(predicted, check.predicted), check.miss),
        shown(observed, seen.value, f"({low} to {high})", low=seen.low, high=seen.high),
    )


def _flagged(cell: Cell, warning: str | None) -> Cell:
    if not warning:
        return cell
    html = f"{cell.html}<br><mark>{warning}</mark>"
    return Cell(html, {**cell.values, "warning": warning}, max(cell.width, len("chance")))
