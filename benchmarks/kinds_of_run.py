"""The kinds of run that the sweeps of faults try, each as a study and the options of `propose`."""

from fedgrove_shared.study.definition import Study

KINDS = ("train", "describe", "analyse", "validate", "left-out")
"""The last is training that leaves each site out in turn, which needs exact sums."""
TERMS = 3


def with_noise(study, noise):
    return study.model_copy(update={"privacy": study.privacy.model_copy(update={"noise": noise})})


def study_for(kind, study):
    """For `analyse`, a study with no protocol gets one: its first outcome on its first features."""
    fields = study.model_dump()
    if kind == "analyse" and not study.analysis:
        terms = " + ".join(f"`{name}`" for name in [*study.features][:TERMS])
        outcome = next(iter(study.outcomes))
        fields["analysis"] = [{"name": "main", "formula": f"`{outcome}` ~ {terms}"}]
    if kind == "left-out":
        fields |= {"report": {"by_site": True}, "privacy": {"noise": False}}
    return Study.model_validate(fields)


def options_for(kind, train):
    """`train` runs a training and returns it. Only a validation calls it, for its model."""
    if kind == "validate":
        return ("--validate", train().results / "model")
    return (f"--{kind}",) if kind in ("describe", "analyse") else ()
