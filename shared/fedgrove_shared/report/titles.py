"""Tasks and variables in the study's own words."""

from fedgrove_shared.study import Study


def task_titles(study: Study) -> list[str]:
    titles = []
    for task in study.tasks:
        outcome = study.outcomes[task.outcome]
        name = outcome.label or task.outcome
        titles.append(
            name if outcome.type == "binary" else f"{name} ≥ {outcome.levels[task.level]}"
        )
    return titles


def variable_titles(study: Study) -> list[str]:
    """In the order of `Study.feature_names`."""
    return [study.features[name].label or name for name in study.feature_names]
