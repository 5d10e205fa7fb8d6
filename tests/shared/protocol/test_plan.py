import pytest

from cohorts import small_study
from fedgrove_shared.protocol.enrolment import Proposal
from fedgrove_simulation.sites import simulated_plan


@pytest.mark.parametrize(
    ("site", "scope", "absent", "sites"),
    [
        ("a", "all", (), 7),
        ("a", "all", ("b", "g"), 5),
        ("a", "environment", (), 3),
        ("a", "environment", ("b", "b", "d"), 2),
        ("f", "environment", ("a",), 2),
        ("a", "site", (), 1),
        ("a", "kept", (), 1),
    ],
)
def test_a_total_counts_only_the_sites_that_are_in_it(site, scope, absent, sites):
    environments = {"north": ("a", "b", "c", "never joined"), "south": ("d", "e")}
    study = small_study().model_copy(update={"environments": environments})
    assert simulated_plan(study, "abcdefg", 0).sites_in_total(site, scope, absent) == sites


@pytest.mark.parametrize(("digits", "number"), [("3", 3), ("9" * 10_000, None), ("", None)])
def test_a_plans_protocol_is_a_small_number_or_none(digits, number):
    assert Proposal.model_construct(version=f"0.3.0+protocol{digits}").protocol == number
