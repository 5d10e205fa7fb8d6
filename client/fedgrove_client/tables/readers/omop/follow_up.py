"""Whether the way that people leave an OMOP database would bias a study's outcomes.

These checks compare people with each other, so they may refuse a database but change no row.
"""

import numpy as np

from fedgrove_client.tables.parsing.columns import Columns
from fedgrove_client.tables.rows import Rows
from fedgrove_client.tables.sheet import OmopFollowUp
from fedgrove_shared.arrays import Flags, Floats
from fedgrove_shared.outcomes.survival import SurvivalOutcome
from fedgrove_shared.study.definition import Study
from fedgrove_shared.study.omop import DEATH_GAP, Omop, OmopOutcome

TOLERATED_BIAS = 0.05
"""This is a share of the risk."""
_DEATHS_UNTIL = (
    "If the death table is complete to some date, as a register is, put it in the .omop file, "
    "such as deaths_until = 2024-12-31."
)


def check_follow_up(
    study: Study, omop: Omop, columns: Columns, rows: Rows, everyone: OmopFollowUp
) -> None:
    """Tell the operator of lost people and late deaths, among those whose outcomes count."""
    counted = rows.exclusions == 0
    if not counted.any():
        return
    follow_up = OmopFollowUp(*(days[counted] for days in everyone))
    for name, event in omop.outcomes.items():
        outcome = study.outcomes[name]
        if not any(column in columns for column in outcome.columns(name)):
            continue
        _tell_of_late_deaths(columns, name, event, follow_up)
        if not isinstance(outcome, SurvivalOutcome):
            (position,) = study.column_positions(name)
            _check_loss(columns, name, event, follow_up, rows.outcomes[counted, position])
        elif not event.has_records and not columns.sheet.deaths_stated:
            _check_late_deaths(columns, name, follow_up, min(outcome.horizons[-1], event.within))


def _tell_of_late_deaths(
    columns: Columns, name: str, event: OmopOutcome, follow_up: OmopFollowUp
) -> None:
    late = (follow_up.death_day > follow_up.period_end) & (follow_up.death_day <= event.within)
    if late.any():
        counted = late & (follow_up.death_day == _last_day(event, follow_up))
        role = "as the end of follow-up" if event.has_records else "as deaths"
        columns.warn(
            f"{name}: deaths after the end of the observation period: {late.sum():,}. "
            f"Counted {role}: {counted.sum():,}."
        )


def _check_loss(
    columns: Columns, name: str, event: OmopOutcome, follow_up: OmopFollowUp, labels: Floats
) -> None:
    """Refuse a binary outcome whose share is far from the risk that allows for loss.

    Everyone who was lost is unlabelled, which is unbiased if loss is independent of the outcome.
    But those who die have less time in which to be lost, so they are overrepresented. The risk
    is Σ yᵢ / G(tᵢ) / n over the labelled, where tᵢ is the day that settled the label yᵢ, and G(t)
    is the chance of not being lost before day t (inverse probability of censoring weighting).
    """
    lost = np.isnan(labels)
    if not lost.any():
        return
    loss = f"{lost.sum():,} of {len(lost):,} people leave observation before day {event.within}"
    if lost.all():
        columns.problem(f"{loss}. Lower within, or make it a survival outcome.", name)
        return
    days = np.minimum(_last_day(event, follow_up), event.within)
    risk = np.sum(labels[~lost] / _kaplan_meier(days, lost, days[~lost])) / len(labels)
    share = labels[~lost].mean()
    if not _differs(share, risk):
        columns.warn(f"{name}: {loss}, and are unlabelled. A survival outcome would use them.")
        return
    remedy = "Make it a survival outcome, which uses everyone's follow-up."
    if not event.has_records:
        remedy += f" {_DEATHS_UNTIL}"
    columns.problem(
        f"{loss}, so as a binary outcome its risk would be {share:.1%}, where allowing for them "
        f"gives {risk:.1%}. {remedy}",
        name,
    )


def _check_late_deaths(
    columns: Columns, name: str, follow_up: OmopFollowUp, horizon: float
) -> None:
    """Refuse to follow the dead for longer than the living, if that changes the risk of death.

    Deaths long after observation has ended show that they come from a register. The living could
    then be followed as far, but only the site knows to what date.
    """
    died = ~np.isnan(follow_up.death_day)
    long_after = follow_up.death_day > follow_up.last_day
    if long_after.sum() <= TOLERATED_BIAS * died.sum():
        return
    day_after = np.array([np.floor(horizon) + 1])
    (as_read,) = 1 - _kaplan_meier(follow_up.last_vital_day, died, day_after)
    with_a_register = float(np.mean(follow_up.death_day <= horizon))
    if _differs(as_read, with_a_register):
        columns.problem(
            f"{long_after.sum():,} deaths are recorded more than {DEATH_GAP} days after "
            "observation ends, while the living are followed only until it does. The risk by day "
            f"{horizon:g} would be {as_read:.1%}, and is {with_a_register:.1%} if no death is "
            f'missed. {_DEATHS_UNTIL} If it is not, put deaths_until = "observation".',
            name,
        )


def _last_day(event: OmopOutcome, follow_up: OmopFollowUp) -> Floats:
    return follow_up.last_day if event.has_records else follow_up.last_vital_day


def _differs(estimate: float, reference: float) -> bool:
    return bool(abs(estimate - reference) > TOLERATED_BIAS * reference)


def _kaplan_meier(days: Floats, happened: Flags, before: Floats) -> Floats:
    """Give the chance that the event has not happened before each of some days.

    That is Π (1 − dₜ / nₜ) over the earlier days t, on which it happens to dₜ of the nₜ people who
    are followed to t or beyond.
    """
    event_days, events = np.unique(days[happened], return_counts=True)
    at_risk = len(days) - np.sort(days).searchsorted(event_days)
    survival: Floats = np.r_[1, np.cumprod(1 - events / at_risk)]
    return survival[event_days.searchsorted(before)]
