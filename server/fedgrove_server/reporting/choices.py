"""What a training run chose or could not fit, in words. `run.json` has the same by name."""

from collections.abc import Iterator

from fedgrove_shared.features.description import Description, declared_subgroups
from fedgrove_shared.features.design import modelled_subgroups, rare_levels
from fedgrove_shared.reporting import titles
from fedgrove_shared.reporting.cells import listed
from fedgrove_shared.stages.method import Fit
from fedgrove_shared.study.definition import Study

_SETTINGS = {
    "low_rank": "Low-rank penalty",
    "ridge": "Ridge penalty",
    "products": "Interactions added",
    "environment nodes": "Weights for each environment",
    "environments spread": "Spread between environments",
    "population nodes": "Weights for each subgroup",
    "population spread": "Spread between subgroups",
    "site leaves": "Weights for each site",
    "population attributes": "Subgroups defined by",
}


def choices(study: Study, fit: Fit) -> Iterator[tuple[str, int | float | str]]:
    """Yield each setting that the run chose, and its value."""
    named = {name: titles.title_of(study, name) for name in study.outcomes}
    named |= {task.name: task.title for task in study.tasks}
    for setting, value in fit.chosen.items():
        if setting.startswith("tasks with"):
            value = "; ".join(named.get(name, name) for name in str(value).split(", "))
        elif setting == "population attributes":
            value = listed(titles.attribute_title(study, name) for name in str(value).split(", "))
        words = _SETTINGS.get(setting, setting.replace("tasks with", "outcomes with"))
        yield words[0].upper() + words[1:], value


def unfitted_titles(study: Study, names: tuple[str, ...]) -> list[str]:
    """Return the titles of the tasks that `Description.unfitted` names."""
    return [task.title for task in study.tasks if task.name in names]


def too_rare(study: Study, description: Description, *, with_subgroups: bool) -> list[str]:
    """Return a note on each level that has no term of its own, and on each such subgroup."""
    notes = []
    for name, levels in rare_levels(study, description).items():
        words = listed(titles.level_title(study, name, level) for level in levels)
        notes.append(f"{titles.title_of(study, name)}: no weight of its own for {words}")
    modelled = modelled_subgroups(study, description)
    for subgroup in declared_subgroups(study) if with_subgroups else ():
        if subgroup not in modelled:
            notes.append(f"{titles.subgroup_title(study, subgroup)}: no weights as a subgroup")
    return notes
