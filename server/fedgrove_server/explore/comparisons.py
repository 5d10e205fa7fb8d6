"""The rows of `effects.csv`: each arm's standardised mean, and its contrasts with the first's."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from fedgrove_server.explore.inference import Line
from fedgrove_server.explore.models import OutcomeModel
from fedgrove_server.explore.risk_contrasts import leaves_its_range, risk_contrasts
from fedgrove_server.explore.support import Standing
from fedgrove_shared.arrays import Floats
from fedgrove_shared.metrics.wald import Estimates


class ByArm(NamedTuple):
    """This is one figure for a group of people, as if they all had each arm in turn."""

    task: str
    estimates: Estimates
    standings: Sequence[Standing]
    hides_levels: bool = False
    """If so, only its differences are shown."""


def comparison_lines(
    model: type[OutcomeModel], arms: Sequence[str], linear: ByArm, means: Sequence[ByArm]
) -> Iterator[Line]:
    """Yield the lines of one group of people. `linear` is their mean of xᵀβ."""

    def line(
        figure: ByArm, measure: str, compared: list[int], interval: Floats, p_value: float | None
    ) -> Line:
        standing = max(figure.standings[arm] for arm in compared)
        if figure.hides_levels and not measure.endswith("_difference"):
            standing = max(standing, Standing.COMPLEMENT)
        figures = dict(
            zip(("value", "low", "high"), interval.tolist(), strict=True), p_value=p_value
        )
        # Where a prior holds the coefficient, only a difference is sure to be about right.
        rests_on_prior = standing == Standing.SEPARATED and not measure.endswith("_difference")
        is_shown = standing.is_shown and not rests_on_prior
        return {
            "task": figure.task,
            "measure": measure,
            "level": arms[compared[0]],
            "reference": arms[compared[1]] if len(compared) > 1 else None,
            **(figures if is_shown else dict.fromkeys(figures)),
            "note": "not estimable: almost no one informs it" if rests_on_prior else standing.note,
        }

    later = range(1, len(arms))
    for arm in later if model.has_common_ratio or not means else ():
        contrast = linear.estimates.wald(arm, less=0)
        yield line(linear, str(model.ratio), [arm, 0], contrast.ratios, contrast.p_value)

    for mean in means:
        logs = mean.estimates.log()
        for arm in range(len(arms)):
            if model.quantity == "risk":
                interval = mean.estimates.wald(arm).risks
            else:
                interval = (
                    logs.wald(arm).ratios if model.ratio else mean.estimates.wald(arm).interval
                )
            yield line(mean, model.quantity, [arm], interval, None)
        for arm in later:
            for kind, interval, p_value in _contrasts(model, mean, arm):
                yield line(mean, f"{model.quantity}_{kind}", [arm, 0], interval, p_value)


def _contrasts(
    model: type[OutcomeModel], mean: ByArm, arm: int
) -> Iterator[tuple[str, Floats, float | None]]:
    """Yield an arm's difference from the first and any ratio, with its interval and p-value."""
    estimates = mean.estimates
    is_risk = model.quantity == "risk"
    # A logit that only a prior keeps finite says nothing, though the risk is surely near its limit.
    has_logits = is_risk and max(mean.standings[arm], mean.standings[0]) < Standing.SEPARATED
    if has_logits and leaves_its_range(estimates, arm):
        contrasts = risk_contrasts(estimates, arm)
        yield "difference", contrasts.difference, contrasts.p_value
        yield "ratio", contrasts.ratio, contrasts.p_value
        return
    gap = estimates.wald(arm, less=0)
    yield "difference", gap.interval.clip(-1, 1) if is_risk else gap.interval, gap.p_value
    if model.ratio:
        ratio = estimates.log().wald(arm, less=0)
        yield "ratio", ratio.ratios, ratio.p_value
