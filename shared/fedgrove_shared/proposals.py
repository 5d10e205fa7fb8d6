"""Which plans can be run. Both sides ask, before one is proposed or approved."""

from fedgrove_shared.errors import UserError
from fedgrove_shared.limits import MAX_SITES
from fedgrove_shared.privacy.secure_aggregation import is_sound_key
from fedgrove_shared.protocol.enrolment import VERSION, Proposal
from fedgrove_shared.workflows import workflow_of

_UNSAFE_RELEASES: dict[int | None, str] = {
    1: "0.1.0, whose noise has no guarantee",
    2: "0.2.0, whose guarantee an altered coordinator could break",
}
"""Each release is under the number of its protocol."""


def require_deployable(proposal: Proposal) -> None:
    if proposal.protocol in _UNSAFE_RELEASES:
        raise UserError(
            f"{proposal.run} was planned with fedgrove {_UNSAFE_RELEASES[proposal.protocol]}. It "
            "must be proposed again, once the coordinator and every site have upgraded."
        )
    if proposal.version != VERSION:
        raise UserError(
            f"Version mismatch: the plan was made with fedgrove {proposal.version!r}, and this is "
            f"{VERSION!r}. The coordinator and every site must install the same version."
        )
    try:
        study = proposal.plan.study
    except ValueError:
        raise UserError(
            f"A plan needs 2 to {MAX_SITES} sites, with different names and keys, and a quorum "
            "that they can meet. No site may belong to two environments."
        ) from None
    for site in proposal.sites:
        if not is_sound_key(site.masking_key):
            raise UserError(
                f"The key of {site.name} is not one that fedgrove makes, so it has been tampered "
                "with. Do not take part: tell the coordinator and the other sites."
            )
    workflow = workflow_of(proposal.plan)
    if proposal.plan.epsilon and workflow.needs_exact_sums(study):
        raise UserError(
            f"The method {study.model.method!r} cannot add the noise that keeps single records "
            "from being rebuilt. It deploys only with `noise = false` under [privacy], which "
            "each site's operator must then accept."
        )
