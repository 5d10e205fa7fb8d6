"""Whether a plan is like the one that a standing approval was granted on.

Only what may differ is listed here. Every other key of a plan must be identical, so a key that a
later release adds is held fixed until someone decides otherwise.
"""

import json

from fedgrove_shared.protocol.enrolment import Proposal

ANALYSE = "analyse"
"""A plan may have this workflow in place of the approved plan's own."""
_FREE_IN_PLAN = ("run", "proposed", "synopsis")
_FREE_IN_STUDY = ("analysis", "model")


def forbidden_differences(approved: Proposal, offered: Proposal) -> list[str]:
    """Return the keys in which a plan differs from the approved one, and may not.

    Values are compared as JSON text, since their order counts: two studies that list the same
    outcomes in another order would read each other's copy of the rows wrongly.
    """
    expected = _fixed_keys(approved)
    actual = _fixed_keys(offered)
    if offered.workflow == ANALYSE:
        expected.pop("workflow", None)
        actual.pop("workflow", None)
    if _is_cheaper_for_its_synopsis(approved, offered):
        epsilon = approved.study.privacy.epsilon
        privacy = offered.study.privacy.model_copy(update={"epsilon": epsilon})
        actual["study.privacy"] = json.dumps(privacy.model_dump(mode="json"))
    return [key for key in {**expected, **actual} if expected.get(key) != actual.get(key)]


def _fixed_keys(proposal: Proposal) -> dict[str, str]:
    """Return the JSON text of each key that must not change. The study's start with `study.`."""
    plan = proposal.model_dump(mode="json", exclude={"study", *_FREE_IN_PLAN})
    study = proposal.study.model_dump(mode="json", exclude=set(_FREE_IN_STUDY))
    keys = plan | {f"study.{key}": value for key, value in study.items()}
    return {key: json.dumps(value) for key, value in keys.items()}


def _is_cheaper_for_its_synopsis(approved: Proposal, offered: Proposal) -> bool:
    """Reusing a synopsis lowers a run's ε, so that is part of the same difference."""
    reuses_synopsis = offered.synopsis is not None
    return reuses_synopsis and offered.study.privacy.epsilon < approved.study.privacy.epsilon
