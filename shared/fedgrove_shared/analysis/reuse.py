"""Starting a protocol from an earlier synopsis, if that describes the same people."""

from collections.abc import Collection

from fedgrove_shared.errors import UserError
from fedgrove_shared.study.definition import Study
from fedgrove_shared.synopsis.stored import Synopsis
from fedgrove_shared.variables import WORDING_KEYS

DEFAULT_EPSILON = 1.0
WITHOUT = "Leave out --synopsis, or run `describe` again."


def study_on(synopsis: Synopsis, study: Study, sites: Collection[str]) -> Study:
    """Return the study with its ε, unless the synopsis is of other people or other variables."""
    if not study.privacy.noise:
        raise UserError("With exact sums the analyses need no synopsis. Leave out --synopsis.")
    if synopsis.epsilon is None:
        raise UserError(
            "That synopsis has exact sums, so a run that started from it would have no guarantee. "
            f"{WITHOUT}"
        )
    measured = set(synopsis.sites) - set(synopsis.dropped)
    if others := sorted(measured ^ set(sites)):
        raise UserError(f"The synopsis and this run differ in the site {others[0]}. {WITHOUT}")
    if _people(synopsis.study) != _people(study):
        raise UserError(f"The synopsis has another [cohort] or `group` than this study. {WITHOUT}")
    for analysis in study.protocol:
        for name in sorted(analysis.variables(study)):
            if not synopsis.has(name) or _meaning(name, synopsis.study) != _meaning(name, study):
                raise UserError(
                    f"[[analysis]] {analysis.name}: the synopsis did not measure {name} as this "
                    f"study declares it. {WITHOUT}"
                )
    if "epsilon" in study.privacy.model_fields_set:
        return study
    privacy = study.privacy.model_copy(update={"epsilon": DEFAULT_EPSILON})
    return study.model_copy(update={"privacy": privacy})


def _people(study: Study) -> object:
    rules = study.derivation.needed_for(study.derivation.criteria_columns)
    return study.cohort, study.columns.group, {name: study.derived.get(name) for name in rules}


def _meaning(name: str, study: Study) -> object:
    """Return all that fixes a variable's values, which its label does not."""
    variable = (study.features | study.outcomes).get(name)
    columns = study.outcomes[name].columns(name) if name in study.outcomes else [name]
    derived = {used: study.derived.get(used) for used in study.derivation.needed_for(columns)}
    return variable and variable.model_dump(exclude={*WORDING_KEYS}), derived
