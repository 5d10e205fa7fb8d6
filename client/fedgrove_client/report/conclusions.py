"""What a site's report concludes: whether to trust the model, and whether joining helped."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import NamedTuple

from fedgrove_client.model.cautions import (
    Caution,
    StudyDoubt,
    no_better_than_guessing,
    study_cautions,
    study_doubt,
)
from fedgrove_client.report.accuracy import GroupCheck
from fedgrove_client.report.checks import Check
from fedgrove_client.report.concordance import CHANCE
from fedgrove_client.report.quantities import Quantity
from fedgrove_client.report.wording import predicted_and_observed
from fedgrove_shared.estimation.shrinkage import CLEAR
from fedgrove_shared.metrics.follow_up import NO_ONE
from fedgrove_shared.metrics.intervals import Estimate
from fedgrove_shared.metrics.measures.measure import Measure
from fedgrove_shared.metrics.utility import Decision
from fedgrove_shared.reporting.titles import in_sentence, title_of
from fedgrove_shared.stages.deliver.messages import CoordinatorModel
from fedgrove_shared.study.definition import Study

SMALL_GAIN = 0.02
"""The report calls a smaller difference in concordance little."""
GAIN_DECIMALS = 3


class Finding(NamedTuple):
    """This is one prediction's check among everyone, or in one group or band."""

    quantity: Quantity
    group: str
    """This is empty for everyone."""
    check: Check

    @property
    def figures(self) -> str:
        assert self.check.predicted is not None and self.check.observed
        return predicted_and_observed(
            self.quantity, self.check.predicted, self.check.observed.value
        )


@dataclass
class Standing:
    """This is how one model does at the site. The lists of text hold the titles of outcomes."""

    useful: list[str] = field(default_factory=list)
    useless: list[str] = field(default_factory=list)
    """These are near chance here, or in the whole study."""
    unchecked: list[str] = field(default_factory=list)
    """These have too few records to be sure either way."""
    unrecorded: list[str] = field(default_factory=list)
    study_doubts: list[StudyDoubt] = field(default_factory=list)
    missed: list[Finding] = field(default_factory=list)
    """These are clearly too high or too low, and start from the largest miss."""
    lagging: list[Finding] = field(default_factory=list)
    suspect: Finding | None = None
    """With nothing `missed`, this is the largest gap that by itself would have been a miss."""

    @property
    def has_warnings(self) -> bool:
        return any((self.useless, self.unrecorded, self.study_doubts, self.missed, self.lagging))

    def study_score(self, title: str) -> StudyDoubt | None:
        """Return the study's doubt about an outcome, if that rests on a score."""
        doubts = (doubt for doubt in self.study_doubts if doubt.score)
        return next((doubt for doubt in doubts if doubt.measure.title == title), None)

    @property
    def is_worthless(self) -> bool:
        return bool(self.useless) and not (self.useful or self.unchecked)


def standing_of(
    study: Study,
    asked: Sequence[Quantity],
    checks: Mapping[str, Check],
    groups: Mapping[str, Sequence[GroupCheck]],
    study_scores: Mapping[str, Estimate | None],
) -> Standing:
    """`checks` and `groups` are by quantity, and `study_scores` are `CoordinatorModel.scores`."""
    standing = Standing()
    findings = []
    for quantity in asked:
        check = checks[quantity.name]
        findings.append(Finding(quantity, "", check))
        for group in groups.get(quantity.name, ()):
            findings.append(Finding(quantity, group.name, group.check))
            if group.lags:
                standing.lagging.append(findings[-1])
        if quantity.is_main and not check.records:
            standing.unrecorded.append(title_of(study, quantity.outcome))
        if quantity.is_ranked:
            _rank(standing, quantity.measure, check, study_doubt(quantity.measure, study_scores))

    findings.sort(key=lambda finding: -abs(finding.check.relative_error))
    standing.missed = [finding for finding in findings if finding.check.miss]
    if not standing.missed:
        standing.suspect = next((finding for finding in findings if finding.check.may_miss), None)
    return standing


def _rank(standing: Standing, measure: Measure, check: Check, doubt: StudyDoubt | None) -> None:
    """File the measure under how well it tells people apart."""
    is_useful = check.is_better_than_chance and not check.is_useless
    if doubt:
        standing.study_doubts.append(doubt)
        is_useful &= _overrules(check.concordance, doubt)
    if is_useful:
        standing.useful.append(measure.title)
    elif check.is_useless or (doubt and doubt.score):
        standing.useless.append(measure.title)
    elif check.records:
        standing.unchecked.append(measure.title)


def _overrules(here: Estimate | None, doubt: StudyDoubt) -> bool:
    """Say whether the site's own concordance outweighs the whole study's doubt.

    Among many sites, some beat chance by luck. So this one must do so by `CLEAR` standard errors,
    and more precisely than the study measured it, as a large site can in a run with noise.
    """
    if here is None or here.value - CHANCE <= CLEAR * here.variance**0.5:
        return False
    in_study = doubt.score if doubt.measure.score.is_over_pairs else None
    return in_study is None or here.variance < in_study.variance


def site_cautions(
    shared: CoordinatorModel, standing: Standing, *, has_notes: bool
) -> Iterator[Caution]:
    """Yield the top box's warnings, without their figures, for the site's model to carry."""
    if has_notes:
        text = "The site's report found signs of a mistake in the table that fitted this model."
        yield Caution(outcome=None, text=text)
    measures = shared.study.measures
    judged = (*standing.useful, *standing.useless)
    yield from study_cautions(shared, {each.name for each in measures if each.title in judged})
    for measure in measures:
        if measure.title in standing.useless:
            yield no_better_than_guessing(measure)
    for quantity, group, check in standing.missed:
        among = f", in the group “{group}”" if group else ""
        text = f"At this site it was {check.miss} for {in_sentence(quantity.title)}{among}."
        yield Caution(outcome=quantity.outcome, text=text)


def gain_verdict(gain: Estimate) -> str:
    """Return the answer to whether joining helped. It goes by the figures as they are printed."""
    value, low, high = (round(end, GAIN_DECIMALS) for end in (gain.value, gain.low, gain.high))
    if low > 0:
        return "Yes." if value >= SMALL_GAIN else "A little."
    if high < 0:
        return "No: our own records alone did better."
    if low > -SMALL_GAIN and high < SMALL_GAIN:
        return "It made little difference."
    if abs(value) < max(SMALL_GAIN, gain.variance**0.5):
        return "We cannot tell."
    return f"It seems {'so' if value > 0 else 'not'}, but we cannot be sure."


def tone_of(standing: Standing, gain: Estimate | None, *, has_notes: bool) -> str:
    """Return the top box's tone. It is good only if nothing in the box is in doubt."""
    if standing.is_worthless:
        return "bad"
    if standing.has_warnings or has_notes or (gain and round(gain.high, GAIN_DECIMALS) < 0):
        return "caution"
    has_helped = gain is not None and gain_verdict(gain) == "Yes."
    return "good" if has_helped and not (standing.unchecked or standing.suspect) else ""


def worthwhile(
    curves: Mapping[str, Sequence[Decision]], asked: Sequence[Quantity], standing: Standing
) -> dict[str, tuple[float, float]]:
    """Return, for each useful prediction, the thresholds between which acting on it paid."""
    useful = (quantity.name for quantity in asked if quantity.measure.title in standing.useful)
    return {name: ends for name in useful if (ends := _paying(curves.get(name, ())))}


def _paying(curve: Sequence[Decision]) -> tuple[float, float] | None:
    """Return the longest run of risks at which acting beats treating everyone and no one."""

    def beats_both(decision: Decision) -> bool:
        return decision.model.value > max(decision.treat_all, 0) + NO_ONE

    runs = [list(run) for is_better, run in groupby(curve, beats_both) if is_better]
    longest = max(runs, key=len, default=[])
    return (longest[0].threshold, longest[-1].threshold) if len(longest) > 1 else None
