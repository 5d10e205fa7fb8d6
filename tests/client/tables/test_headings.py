import pytest

from fedgrove_client.tables.headings import names_a_person

PEOPLE = """
patient, patient_id, PatientID, PATIENTID, Patient ID, Patient No., Patient #, patient.number,
subject, subject_id, SUBJID, usubjid, participant, Study participant ID, person_id, mrn, MRN,
patient_mrn, Medical Record Number, uniquepid, nhs_number, NHS No, pid, patid, ptid, pt_no,
id_patient, person_source_value
"""
OTHERS = """
id, record_id, stay_id, patientunitstayid, patienthealthsystemstayid, hadm_id, visit_id,
patient_visit_id, encounter, site_id, hospitalid, hospital_number, doctor_id, provider_id,
patient_age, patient_sex, Patient type, inpatient, outpatient, patients, person_years, lipid,
rapid, pt, p, sub, chi, nhs, number, subjective, patient_doctor_id
"""


def headings(text):
    return [heading.strip() for heading in text.split(",")]


@pytest.mark.parametrize("heading", headings(PEOPLE))
def test_a_persons_identifier(heading):
    assert names_a_person(heading)


@pytest.mark.parametrize("heading", [*headings(OTHERS), ""])
def test_what_is_not_a_persons_identifier(heading):
    assert not names_a_person(heading)
