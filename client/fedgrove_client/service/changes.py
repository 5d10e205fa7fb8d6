"""How a plan differs from the last one that the operator approved.

The two plans are compared key by key, so a change cannot hide where the terms are brief.
"""

import json
from collections.abc import Iterator
from typing import Any

from pydantic import BaseModel

from fedgrove_client.state.directory import SiteDirectory
from fedgrove_shared.protocol.enrolment import Proposal, fingerprint
from fedgrove_shared.service.text import Line, paragraphs
from fedgrove_shared.study.definition import Study


def changes(directory: SiteDirectory, proposal: Proposal) -> str:
    """Give a paragraph to follow the terms, if the operator has agreed to another plan's before."""
    lines = change_lines(directory, proposal)
    return "\n\n" + paragraphs([lines]) if lines else ""


def change_lines(directory: SiteDirectory, proposal: Proposal) -> list[Line]:
    agreed = (
        approval.proposal
        for approval in directory.approvals().values()
        if not (approval.model_only or approval.standing)
    )
    approved = [other for other in agreed if other.run != proposal.run]
    if not approved:
        return []
    earlier = approved[-1]
    lines = list(_differences("", _settings(earlier), _settings(proposal)))
    lines += _analysis_differences(earlier.study, proposal.study)
    since = f"since {earlier.run}, the last plan that you approved"
    title = f"What has changed {since}" if lines else f"Nothing has changed {since}."
    return [(0, title), *((1, line) for line in lines)]


def _settings(proposal: Proposal) -> dict[str, object]:
    """Give a plan's settings, under the study file's own keys."""
    fields = proposal.model_dump(mode="json")
    _restore_defaults(proposal, fields)
    del fields["run"], fields["proposed"]
    fields["study"].pop("analysis", None)
    if proposal.frozen:
        fields["frozen"]["model"] = fingerprint(proposal.frozen.model.encode())
    sites = {site.name: site.fingerprint for site in proposal.sites}
    return {**fields.pop("study"), **fields, "sites": sites}


def _restore_defaults(settings: BaseModel, fields: dict[str, Any]) -> None:
    """Add the keys that are not written at their defaults, or a rise in ε could seem a removal."""
    for key in type(settings).model_fields:
        value = getattr(settings, key)
        if isinstance(value, BaseModel) and key in fields:
            _restore_defaults(value, fields[key])
        elif isinstance(value, str | int | float):
            fields.setdefault(key, value)


def _analysis_differences(before: Study, after: Study) -> Iterator[str]:
    earlier = {analysis.name: analysis for analysis in before.analysis}
    later = {analysis.name: analysis for analysis in after.analysis}
    for name, analysis in later.items():
        if name not in earlier:
            yield f'Added the analysis "{name}": {_in_words(after, name)}'
        elif analysis != earlier[name]:
            keys = [key for key, value in analysis if value != getattr(earlier[name], key)]
            yield (
                f'Changed {", ".join(keys)} in the analysis "{name}". '
                f"It was: {_in_words(before, name)} It is now: {_in_words(after, name)}"
            )
    for name in earlier:
        if name not in later:
            yield f'Removed the analysis "{name}": {_in_words(before, name)}'
    if earlier == later and [*earlier] != [*later]:
        yield "Changed the order of the analyses."


def _in_words(study: Study, name: str) -> str:
    # Imported here, since formulaic is slow to load and many studies have no analysis.
    from fedgrove_shared.analysis.wording import in_words

    analysis = next(analysis for analysis in study.protocol if analysis.name == name)
    return " ".join(in_words(analysis, study))


def _differences(key: str, before: object, after: object) -> Iterator[str]:
    if isinstance(before, dict) and isinstance(after, dict):
        for name in {**before, **after}:
            yield from _differences(f"{key}.{name}".lstrip("."), before.get(name), after.get(name))
    elif before is None and after is not None:
        yield f"Added {key}: {_text(after)}"
    elif after is None and before is not None:
        yield f"Removed {key}: {_text(before)}"
    elif before != after:
        yield f"Changed {key}: from {_text(before)} to {_text(after)}"


def _text(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)
