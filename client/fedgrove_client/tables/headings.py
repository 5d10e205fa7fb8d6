"""What a column's heading says about the column, whatever its case and punctuation."""

import re

_PERSON = "patient|subject|participant|person|respondent|individual"
_PERSON_IN_SHORT = "pat|pt|subj|sub|ppt|p"
_IDENTIFIER = "id|identifier|no|nr|nbr|num|number|code|key|uid|uuid|guid"
_QUALIFIER = "unique|u|study|trial|local|hospital|anon|anonymi[sz]ed|pseudo|hashed|encrypted"
_PERSONS_IDENTIFIER = re.compile(
    rf"({_QUALIFIER})?("
    rf"({_PERSON})({_QUALIFIER})?({_IDENTIFIER})?"
    rf"|({_PERSON_IN_SHORT})id|(pat|pt|subj)(no|nr|num|number)"
    rf"|(id|no|number)({_PERSON})"
    rf"|({_PERSON})?(mrn|ssn|empi|(nhs|chi|medicalrecord|socialsecurity)(id|no|num|number))"
    r"|personsourcevalue"
    r")"
)


def words_of(heading: str) -> str:
    """Give a heading's words in lower case: `PatientID` and `patient.id` are `patient id`."""
    return " ".join(re.split(r"[\W_]+|(?<=[a-z])(?=[A-Z])", heading)).strip().lower()


def names_a_person(heading: str) -> bool:
    """Tell whether the heading plainly names a person's identifier, as `patient_id` and `mrn` do.

    The whole heading must do so: `patient_age` is a fact about a person, and `patient_stay_id`
    identifies a stay. A bare `id` or `record_id` is not plain, since it may number the rows.
    """
    return bool(_PERSONS_IDENTIFIER.fullmatch(words_of(heading).replace(" ", "")))


def may_name_a_person(heading: str) -> bool:
    """Also take a bare `id` or `record_id`, since one that only numbers the rows never repeats."""
    return names_a_person(heading) or words_of(heading).replace(" ", "") in ("id", "recordid")
