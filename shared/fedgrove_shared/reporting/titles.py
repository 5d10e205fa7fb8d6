"""Tasks and variables in the study's own words."""

from fedgrove_shared.study.definition import Study


def task_titles(study: Study) -> list[str]:
    return [task.title for task in study.tasks]


def variable_titles(study: Study) -> list[str]:
    """Return the titles in the order of `Study.feature_names`."""
    return [study.features[name].label or name for name in study.feature_names]
