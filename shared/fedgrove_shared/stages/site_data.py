"""What the site's side of a stage sees of a site: some or all of its people."""

from collections.abc import Container
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from fedgrove_shared.arrays import Flags, Floats, Ints
from fedgrove_shared.estimation.tally import Scored
from fedgrove_shared.features.encoder import Encoder
from fedgrove_shared.privacy.statistic import Total
from fedgrove_shared.study.definition import Study

FOLDS = 5


@dataclass(frozen=True)
class Sample:
    """These are rows, in an order that their content fixes, with each person's together."""

    values: Floats
    """This is rows × features. A level is its position among the study's, and a blank is NaN."""
    outcomes: Floats
    """This is rows × `Study.outcome_columns`."""
    labels: Floats
    """This is rows × tasks, with NaN where not known."""
    folds: Ints
    people: Ints
    """This is each row's person, counted from 0: its `group` if it has one, and otherwise
    itself."""

    def __len__(self) -> int:
        return len(self.values)

    @cached_property
    def weights(self) -> Floats:
        """A person's rows share a weight of 1, so that repeating a row changes no sum."""
        return 1 / np.bincount(self.people)[self.people]

    @property
    def has_outcome(self) -> Flags:
        """Someone who was censored early has an outcome, though no task has a label for them."""
        return np.asarray(~np.isnan(self.outcomes).all(axis=1))

    def scored(self, study: Study, outcome: str, linear: Floats) -> Scored:
        """Return one outcome's part, given rows × tasks of a linear predictor."""
        values = self.outcomes[:, study.column_positions(outcome)]
        weights = study.outcomes[outcome].weights(values, self.people)
        return Scored(values, linear[:, study.task_positions(outcome)], weights, self.people)

    def label_weights(self, study: Study, shared: Floats | None = None) -> Floats:
        """Rows × tasks, or rows × 1 if all tasks are alike: how much each label counts.

        Under delayed entry a person's rows add up. For any other outcome they have the `shared`
        weights, which are `weights` unless given.
        """
        shared = self.weights if shared is None else shared
        return label_weights(study, self.outcomes, self.people, shared)

    def where(self, chosen: Flags) -> "Sample":
        if chosen.all():
            return self
        people = np.unique(self.people[chosen], return_inverse=True)[1]
        parts = (self.values, self.outcomes, self.labels)
        values, outcomes, labels = (part.T.compress(chosen, axis=1).T for part in parts)
        return Sample(values, outcomes, labels, self.folds[chosen], people)


class Screened(NamedTuple):
    """This is everyone who was considered for the cohort, whether or not they take part."""

    people: Ints
    """This is each row's person, counted from 0."""
    exclusions: Ints
    """This is the first of `Study.cohort_rules` that each row fails, from 1, or 0 for none."""
    outside: tuple[int, ...] = ()
    """This counts the people whom each of OMOP's entry rules left with no row."""


def label_weights(study: Study, outcomes: Floats, people: Ints, shared: Floats) -> Floats:
    """Return `Sample.label_weights`, for rows in any order."""
    by_outcome = {
        name: family.label_weights(outcomes[:, study.column_positions(name)], people, shared)
        for name, family in study.outcomes.items()
    }
    if all(np.array_equal(weights, shared[:, None]) for weights in by_outcome.values()):
        return shared[:, None]
    weights = np.empty((len(shared), len(study.tasks)))
    for name, of_outcome in by_outcome.items():
        weights[:, study.task_positions(name)] = of_outcome
    return weights


@dataclass
class SiteData:
    study: Study
    environment: int | None
    """This is the position of the site's node in `Plan.environments`."""
    everyone: Sample
    has_environments: bool
    seed: int
    """The seed is the site's secret. Handlers draw from it alone, so that their answers repeat."""
    screened: Screened
    """This gives the person and first failed rule of every row of the table, left out or not."""
    site: str = ""
    kept: dict[str, Total] = field(default_factory=dict)
    """These are the site's own noisy totals. They are paid for, so anything sent may depend on
    them."""
    summed: Container[str] = ()
    """These are the request's statistics that are complete from an earlier pass, which a handler
    may skip."""
    imputed: dict[tuple[str, int], dict[str, Floats]] = field(default_factory=dict)
    """With exact sums, this holds each analysis's imputations from one request to the next."""

    @cached_property
    def labelled(self) -> Sample:
        """Return the rows with at least one outcome."""
        return self.everyone.where(self.everyone.has_outcome)

    @cached_property
    def rows(self) -> int:
        """The whole site's, even if `everyone` is a sample of them."""
        return len(self.everyone)

    @cached_property
    def labelled_rows(self) -> int:
        """Return the whole site's labelled rows, even if `labelled` is a sample of them."""
        return len(self.labelled)

    def design(self, encoder: Encoder) -> Floats:
        """Return the labelled rows, encoded."""
        return encoder.encode(self.labelled.values)
