"""What each site will have spent after a plan, as far as the coordinator can tell.

A site's ledger stays at the site, since what it shows of a failure may depend on the rows. So the
forecast rests only on the coordinator's own runs, and on the cap that each site announces.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from typing import Literal

from pydantic import ConfigDict

from fedgrove_server.aggregation.federation import Round
from fedgrove_server.state.directory import CoordinatorDirectory
from fedgrove_server.state.runs import StoredRun, all_runs
from fedgrove_shared.errors import UserError
from fedgrove_shared.files import storage
from fedgrove_shared.privacy.budget import DEFAULT_CAP, cost_of, is_within, total_epsilon
from fedgrove_shared.protocol.enrolment import SiteKeys
from fedgrove_shared.schema import Schema
from fedgrove_shared.service.text import Line

UNKNOWN = (
    "These figures count this coordinator's runs, as if on one cohort. Only a site knows what it "
    "has approved, withdrawn from, charged to another cohort or spent with another coordinator."
)
_UNACCOUNTED_PROTOCOL = 1
"""Release 0.1.0 had this protocol. No ε bounds its runs, so no ledger counts them."""


@dataclass(frozen=True)
class Spending:
    """This is one site's budget, if it approves a plan. Each figure is an ε."""

    before: float
    """The site has spent this on finished runs, or committed it to runs that are under way."""
    after: float
    """This adds the plan to `before`."""
    at_most: float
    """This also adds all that the `doubtful` runs may have reserved."""
    doubtful: tuple[str, ...]
    """The site may or may not hold budget for these runs, such as one that was cancelled."""
    cap: float
    cap_is_announced: bool
    """If the site has announced no cap, as when it exchanges files, `cap` is the default."""
    refusal: Literal["no", "possible", "expected"]
    """This says whether the cap would refuse the plan."""


class _History(Schema):
    """This is the part of `run.json` that says who paid for which round."""

    model_config = ConfigDict(extra="ignore")
    history: tuple[Round, ...] = ()


def spending_after(directory: CoordinatorDirectory, run: StoredRun) -> dict[str, Spending]:
    """Forecast each site's budget, by its name, for a run that has been proposed."""
    others = [other for other in all_runs(directory) if other.name != run.name]
    return forecast_spending(directory, run.proposal.sites, run.proposal.plan.epsilon, others)


def forecast_spending(
    directory: CoordinatorDirectory,
    sites: Iterable[SiteKeys],
    epsilon: float | None,
    other_runs: Iterable[StoredRun],
) -> dict[str, Spending]:
    """Forecast each site's budget, by its name, after one more run with this ε.

    The run need not have been proposed. With exact sums `epsilon` is None, and no cap applies.
    """
    certain = defaultdict[str, float](float)
    possible = defaultdict[str, dict[str, float]](dict)
    for run in other_runs:
        for name, least, most in _costs_of(run):
            certain[name] += least
            if most > least:
                possible[name][run.name] = most - least

    # Most sites have had the same runs, so each total is converted to ε only once.
    @cache
    def as_epsilon(cost: float) -> float:
        return total_epsilon([cost])

    spending = {}
    for site in sites:
        cost_before = certain[site.name]
        cost_after = cost_before + cost_of(epsilon)
        doubtful = possible[site.name]
        after = as_epsilon(cost_after)
        at_most = as_epsilon(cost_after + sum(doubtful.values()))
        announced = directory.caps.of(site)
        cap = DEFAULT_CAP if announced is None else announced
        refusal: Literal["no", "possible", "expected"] = "expected"
        if epsilon is None or is_within(at_most, cap):
            refusal = "no"
        elif is_within(after, cap):
            refusal = "possible"
        spending[site.name] = Spending(
            before=as_epsilon(cost_before),
            after=after,
            at_most=at_most,
            doubtful=tuple(doubtful),
            cap=cap,
            cap_is_announced=announced is not None,
            refusal=refusal,
        )
    return spending


def _costs_of(run: StoredRun) -> Iterator[tuple[str, float, float]]:
    """Yield each of a run's sites, with the least and the most μ² that its ledger holds for it.

    An approval reserves the run's whole μ², until the run finishes there or the site withdraws.
    The coordinator knows that a site approved only once it has answered a round.
    """
    proposal = run.proposal
    whole = cost_of(proposal.plan.epsilon)
    if not whole or proposal.protocol == _UNACCOUNTED_PROTOCOL:
        return
    state = run.state
    dropped = set(run.attendance.dropped())
    is_under_way = state in ("running", "paused") and len(run.checkpoints) > 0
    history = _history_of(run) if state == "finished" else ()
    asked = sum(past.share for past in history)
    # A round that was given up may have been withdrawn before a site heard of it.
    answered = [past for past in history if past.used]
    paid = sum(past.share for past in answered)
    for site in proposal.sites:
        if site.name in dropped:
            shares = (past.share for past in answered if site.name not in past.absent)
            yield site.name, whole * sum(shares), whole
        elif history:
            yield site.name, whole * paid, whole * asked
        else:
            yield site.name, whole if is_under_way else 0.0, whole


def _history_of(run: StoredRun) -> tuple[Round, ...]:
    """Return a finished run's rounds, or none if its record cannot be read."""
    try:
        return storage.load(run.results / "run.json", _History).history
    except UserError:
        return ()


def spending_lines(spending: dict[str, Spending]) -> Iterator[Line]:
    """Say what the sites will have spent, with one line for all whose figures are the same."""
    yield 0, "What each site will have spent, if it approves:"
    for figures, names in _grouped(spending).items():
        cap = f"{figures.cap:g}"
        if not figures.cap_is_announced:
            cap += " (the default, since it has announced none)"
        yield 1, f"{names}: from ε = {figures.before:.2f} to {figures.after:.2f}, of a cap of {cap}"
        if figures.doubtful:
            runs = ", ".join(figures.doubtful)
            yield 2, f"Up to {figures.at_most:.2f}, with what may still be reserved for {runs}"
    yield 1, UNKNOWN


def refusal_warnings(spending: dict[str, Spending]) -> Iterator[str]:
    """Name the sites whose cap would refuse the plan, and say what can be done."""
    for figures, names in _grouped(spending).items():
        if figures.cap_is_announced:
            cap = f"the cap of {figures.cap:g} at {names}"
        else:
            cap = f"the default cap of {figures.cap:g}, if it still holds at {names},"
        if figures.refusal == "expected":
            yield (
                f"Warning: {cap} would refuse this plan, which takes the total to ε = "
                f"{figures.after:.2f}. Lower `epsilon` under [privacy], or ask whether the "
                "operator may raise the cap."
            )
        elif figures.refusal == "possible":
            yield (
                f"Warning: {cap} may refuse this plan, if budget is still reserved for "
                f"{', '.join(figures.doubtful)}. `fedgrove site withdraw` frees what is unspent."
            )


def _grouped(spending: dict[str, Spending]) -> dict[Spending, str]:
    names = dict[Spending, list[str]]()
    for name, figures in spending.items():
        names.setdefault(figures, []).append(name)
    return {figures: ", ".join(alike) for figures, alike in names.items()}
