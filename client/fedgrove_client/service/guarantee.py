"""The part of a plan's terms that says who is protected, how well, and against whom."""

import math
from collections.abc import Iterator, Mapping

from fedgrove_client.state.peers import KeyStanding
from fedgrove_shared.privacy.accountant import DELTA_TEXT, epsilon_of, mu_of
from fedgrove_shared.protocol.plan import Plan
from fedgrove_shared.service.text import Line
from fedgrove_shared.study.size import declared_terms, fewest_for_exact_sums
from fedgrove_shared.workflows import WORKFLOWS


def protected_unit(plan: Plan) -> Iterator[Line]:
    group = plan.study.columns.group
    if group:
        yield 0, f"The protected unit is all the rows with one {group}"
        yield 1, f"A row whose {group} is blank is a unit by itself."
    else:
        yield 0, "The protected unit is one row, since the study names no `group`"
    yield 1, "The coordinator chose that. It is right only if each person is in just one unit."
    if plan.epsilon:
        twice, five_times = (epsilon_of(units * mu_of(plan.epsilon)) for units in (2, 5))
        yield (
            1,
            f"Someone in two units, here or at two sites, has ε = {twice:.3g}, and someone in "
            f"five has ε = {five_times:.3g}.",
        )


def guarantee(plan: Plan) -> Iterator[Line]:
    if plan.epsilon is None:
        yield from _exact_sums(plan)
        return
    yield 0, "The guarantee"
    yield (
        1,
        f"All that leaves this site in the run is differentially private for each unit, with "
        f"ε = {plan.epsilon:.3g} and δ = {DELTA_TEXT}: that limits what can be learnt of any one "
        "person, even by someone who knows every other record. This site enforces that itself. It "
        "limits what each unit adds to a sum, adds its part of the noise, and charges its own "
        "ledger before it replies. The guarantee holds whatever the coordinator asks, even if it "
        f"colludes with {plan.mechanism.colluders} of the {len(plan.sites)} sites. This site's own "
        "model, predictions and report are exact, stay here, and are not covered.",
    )


def _exact_sums(plan: Plan) -> Iterator[Line]:
    yield 0, "There is no guarantee"
    yield (
        1,
        "WARNING: this study sets noise = false, so its totals are exact. That is safe against a "
        "coordinator who runs fedgrove unaltered, and not against one who alters it, who could "
        "rebuild single patients' records. It needs --allow-exact.",
    )
    yield 1, "Results hide counts from 1 to 9. The coordinator's checkpoints hold them."
    if WORKFLOWS[plan.workflow].fits_model:
        yield (
            1,
            f"The model has {declared_terms(plan.study)} declared terms, so it is fitted only if "
            f"{fewest_for_exact_sums(plan.study)} people or more have an outcome.",
        )
    yield 1, "A coordinator who colludes with the other sites in a total reads this site's sum."


def unconfirmed_keys(plan: Plan, peers: Mapping[str, KeyStanding]) -> Iterator[Line]:
    doubtful = [name for name, standing in peers.items() if standing is not KeyStanding.CONFIRMED]
    if not doubtful:
        yield 0, "You have confirmed every other site's key"
        return
    yield 0, f"Keys that you have not confirmed: {len(doubtful)} of {len(peers)}"
    for standing, words in ((KeyStanding.CHANGED, "Changed"), (KeyStanding.NEW, "New")):
        if names := [name for name in doubtful if peers[name] is standing]:
            yield 1, f"{words}: {', '.join(names)}"
    if plan.epsilon:
        effect = f"ε would be {epsilon_with_colluders(plan, len(doubtful)):.3g}"
    else:
        effect = f"it could read a total of {max(plan.min_members - len(doubtful), 1)} of the sites"
    yield 1, f"Each could be the coordinator's own. If all were, {effect}."
    yield (
        1,
        "Ask each site for its fingerprint directly, and record it with `fedgrove site confirm`. "
        "Comparing the plan's fingerprint with one site shows nothing about the others.",
    )


def epsilon_with_colluders(plan: Plan, colluders: int) -> float:
    """Give the ε if so many sites give their noise away, and the worst of the rest are dropped.

    In a sum over m sites, each adds 1 ÷ max(m − c, 1) of the variance, where c is the number of
    colluders that the plan allows for. Only max(m − `colluders`, 1) of those parts stay secret.
    """
    allowed = plan.mechanism.colluders
    sizes = range(plan.min_members, len(plan.sites) + 1)
    secret = min(max(size - colluders, 1) / max(size - allowed, 1) for size in sizes)
    return epsilon_of(mu_of(float(plan.epsilon or 0)) / math.sqrt(min(secret, 1)))
