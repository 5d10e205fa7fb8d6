"""How large a study's model is, and so how few people its exact sums may be over."""

from fedgrove_shared.limits import MIN_COUNT, ROWS_PER_TERM
from fedgrove_shared.study.definition import Study
from fedgrove_shared.variables import Number


def declared_terms(study: Study) -> int:
    """Count 1 for the intercept, for each number, and for each level but a feature's first."""
    return 1 + sum(
        1 if isinstance(feature, Number) else len(feature.levels) - 1
        for feature in study.features.values()
    )


def fewest_for_exact_sums(study: Study) -> int:
    """Return the fewest people with an outcome.

    Among fewer, a model's exact sums come close to being the records.

    The ratio is that of DataSHIELD's `nfilter.glm`.
    """
    return max(ROWS_PER_TERM * declared_terms(study), MIN_COUNT)
