"""The answers of OMOP records that are plainly yes or plainly no.

Neither list can be whole, so an answer in neither is refused, and is never taken as yes.
"""

from typing import NamedTuple


class Answer(NamedTuple):
    concepts: tuple[int, ...]
    """In SNOMED and in LOINC."""
    words: tuple[str, ...]
    """For a record whose answer has no concept."""


YES = Answer(
    (4188539, 45877994, 4181412, 45879438, 9191, 45884084, 4126681, 45877985),
    ("yes", "y", "true", "present", "positive", "detected"),
)
NO = Answer(
    (4188540, 45878245, 4132135, 45884086, 9189, 45878583, 9190),
    ("no", "n", "false", "absent", "negative", "not detected"),
)
