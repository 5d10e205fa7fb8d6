"""The study file: which columns a study uses, and what they may hold."""

from collections.abc import Container, Iterator, Mapping
from functools import cached_property
from itertools import pairwise
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from pydantic import (
    ConfigDict,
    Field,
    FiniteFloat,
    model_validator,
)

from fedgrove_shared.arrays import Floats
from fedgrove_shared.estimation.likelihoods import Likelihood, side_by_side
from fedgrove_shared.limits import MAX_EPSILON, MAX_FEATURES, MAX_SITES, MAX_TASKS
from fedgrove_shared.metrics.measures.measure import Measure
from fedgrove_shared.outcomes import Outcome
from fedgrove_shared.outcomes.family import Task
from fedgrove_shared.schema import Schema, added_key
from fedgrove_shared.spelling import is_number, level_codebook, suggestion
from fedgrove_shared.study.analysis import Analysis
from fedgrove_shared.study.derivation import Derivation, derive
from fedgrove_shared.study.expression import Expression
from fedgrove_shared.study.omop import Omop
from fedgrove_shared.variables import CodeText, Date, Declared, Feature, Input, Number, duplicates

if TYPE_CHECKING:
    from fedgrove_shared.study.protocol import ParsedAnalysis


class ColumnRoles(Schema):
    id: str | None = None
    """The column that names each row in the predictions. It may not be blank, or repeat within a
    site. Without it, rows are numbered from 1."""
    site: str | None = None
    """The column that divides one pooled table into sites, for simulation. Without it, give a
    folder with one table a site."""
    group: str | None = None
    """The column that says which rows belong together, such as one person's visits or a
    household. They count as one person for privacy, and stay on one side of every split. A row
    whose group is blank stands alone."""
    missing: tuple[CodeText, ...] = added_key(())
    """Codes that mean no value in every column. A variable's own level stays a level, and a
    number such as 99 can still name a site. Only a code that plainly means no answer, such as `?`,
    `-1` or `unknown`, makes a group blank."""

    @property
    def roles(self) -> dict[str, str]:
        """Return the columns that say who a row is and where it belongs, by role."""
        named = {"id": self.id, "site": self.site, "group": self.group}
        return {role: column for role, column in named.items() if column is not None}


class Attribute(Schema):
    """A way to divide the population: by a feature's levels, or by bands that each cut starts."""

    column: str
    """A feature. Each of its levels is a subgroup. A row with no value is in none."""
    cuts: tuple[FiniteFloat, ...] = ()
    """Needed for a number: rising values that each start a band. `[16, 65]` gives under 16, 16
    to under 65, and 65 and over."""


class Cohort(Schema):
    """Who takes part, and whose outcomes count. Every row still gets a prediction."""

    only: dict[str, tuple[CodeText, ...]] = Field(default_factory=dict)
    """By column, the codes that a row must hold for its outcomes to count. Any other row is
    unlabelled, and its outcomes are not checked. The columns need no declaration."""
    complete: tuple[str, ...] = ()
    """Columns in which a row must have a value, or else be unlabelled. They need no declaration."""
    where: str | None = added_key(None)
    """An expression that a row must make true to take part at all; a blank is not true. Any
    other row adds to no sum but the count of those left out, and its cells are checked only if
    the expression cannot read them."""


class ModelChoice(Schema):
    """The method, and a table of settings under the name of any method."""

    model_config = ConfigDict(extra="allow")
    method: str = "joint"
    """The method's name. Its settings go in `[model.<name>]`."""

    def settings_for(self, method: str) -> Any:
        return (self.model_extra or {}).get(method, {})


class Privacy(Schema):
    noise: bool = True
    """With `false`, sums are exact and unclipped. There is then no differential privacy, and a
    coordinator can rebuild records."""
    epsilon: float = added_key(4.0, ge=0.1, le=MAX_EPSILON)
    """The ε that one run may cost each person. Without noise it has no meaning."""


class Report(Schema):
    by_site: bool = False
    """Whether the coordinator may see the shared model's figures at each site."""


class SynopsisChoice(Schema):
    """What `describe` measures, beyond each variable and each pair of them."""

    cross: tuple[str, ...] = ()
    """Features, or names under `[population]`, that an interaction or a subgroup's effect will
    need. Each is measured with every other feature and each outcome at once."""
    curves: tuple[str, ...] = ()
    """Numbers that a formula will put in a `spline`, of up to 4 degrees of freedom."""
    omit: tuple[str, ...] = ()
    """Features or outcomes to leave out of the synopsis and its Table 1, so that the others have
    less noise."""


class Study(Schema):
    """A study file, checked. `load_study` reads one."""

    name: str = Field(min_length=1)
    """The study's title, from which its runs are named."""
    columns: ColumnRoles = ColumnRoles()
    """The columns that say who a row is and where it belongs."""
    environments: dict[str, tuple[CodeText, ...]] = Field(default_factory=dict)
    """Each kind of site, with the names of its sites, which share a node in the model. A site is
    in one environment or in none. An environment of one site gets no node, since its sums would
    be that site's own."""
    features: dict[str, Feature] = Field(min_length=1)
    """The variables from which the model predicts: `number`, `binary` or `category`."""
    inputs: dict[str, Input] = added_key({})
    """Columns that are read and checked, but are neither features nor outcomes: `number`,
    `binary`, `category`, `ordinal` or `date`."""
    derived: dict[str, str] = added_key({})
    """By name, a SQL expression over one row's features, inputs, outcomes and earlier lines."""
    omop: Omop | None = added_key(None)
    """How the columns come from an OMOP database, for the sites that have one."""
    population: dict[str, Attribute] = Field(default_factory=dict)
    """By name, each way to divide people into subgroups that get their own node in the model."""
    outcomes: dict[str, Outcome] = Field(min_length=1)
    """What the model predicts: `binary`, `ordinal`, `number`, `count` or `survival`. None may also
    be a feature, and no two prediction columns may share a name or be called `id`."""
    cohort: Cohort = Cohort()
    """Who takes part, and whose outcomes count."""
    model: ModelChoice = ModelChoice()
    """The method and its settings."""
    privacy: Privacy = Privacy()
    """The guarantee."""
    report: Report = added_key(Report())
    """What the coordinator may see."""
    synopsis: SynopsisChoice = added_key(SynopsisChoice())
    """What `describe` measures."""
    analysis: tuple[Analysis, ...] = added_key(())
    """The protocol that `analyse` runs. Each is a table of its own, headed `[[analysis]]`."""

    @cached_property
    def feature_names(self) -> tuple[str, ...]:
        """Return the features' order in every array. It is sorted, so the file's is immaterial."""
        return tuple(sorted(self.features))

    @cached_property
    def outcome_columns(self) -> dict[str, Declared]:
        """Return the columns that outcomes are read from. Two outcomes may share one.

        A shared column keeps any label or unit that an earlier outcome gave it.
        """
        columns: dict[str, Declared] = {}
        for name, outcome in self.outcomes.items():
            for column, variable in outcome.columns(name).items():
                earlier = columns.get(column)
                words = {
                    key: getattr(variable, key) or getattr(earlier, key, None)
                    for key in ("label", "unit")
                    if hasattr(variable, key)
                }
                columns[column] = variable.model_copy(update=words) if earlier else variable
        return columns

    @cached_property
    def variables(self) -> dict[str, Declared | Date]:
        """Return every variable that has a declared type, be it read or derived."""
        return {**self.inputs, **self.features, **self.outcome_columns}

    @cached_property
    def derivation(self) -> Derivation:
        """OMOP's entry rules lead its criteria. Whoever has a row has met them."""
        derivation = derive(self.variables, self.derived, self.cohort.where)
        if self.omop is not None:
            met = Expression("literal", "truth", value=1.0)
            derivation.criteria = dict.fromkeys(self.omop.entry_rules, met) | derivation.criteria
        return derivation

    @cached_property
    def feature_sources(self) -> tuple[str, ...]:
        """Return the columns that a table needs for a prediction."""
        return tuple(self.derivation.sources(self.features))

    @cached_property
    def cohort_rules(self) -> tuple[str, ...]:
        """Return what a person must meet, in order: OMOP's rules, `where`, `only`, `complete`."""
        return (
            *self.derivation.criteria,
            *(f"{name} is {' or '.join(codes)}" for name, codes in self.cohort.only.items()),
            *(f"{name} is not blank" for name in self.cohort.complete),
        )

    @cached_property
    def crossed(self) -> tuple[str, ...]:
        """Return the features that `[synopsis] cross` names, itself or through `[population]`."""
        columns = {name: attribute.column for name, attribute in self.population.items()}
        columns |= {name: name for name in self.features}
        return tuple(dict.fromkeys(columns.get(name, name) for name in self.synopsis.cross))

    @cached_property
    def protocol(self) -> tuple["ParsedAnalysis", ...]:
        return tuple(parsed for parsed in self._parsed_protocol if not isinstance(parsed, str))

    @property
    def arms(self) -> tuple[str, ...]:
        """Return the features that some analysis names as its `effect`."""
        return tuple(dict.fromkeys(each.effect for each in self.analysis if each.effect))

    @cached_property
    def _parsed_protocol(self) -> "list[ParsedAnalysis | str]":
        if not self.analysis:
            return []
        # Imported here, since formulaic is slow to load and many studies have no analysis.
        from fedgrove_shared.study.protocol import parse_protocol

        return parse_protocol(self.analysis, self)

    @cached_property
    def tasks(self) -> tuple[Task, ...]:
        families = self.outcomes.items()
        return tuple(task for name, family in families for task in family.tasks(name))

    @cached_property
    def measures(self) -> tuple[Measure, ...]:
        families = self.outcomes.items()
        return tuple(measure for name, family in families for measure in family.measures(name))

    @cached_property
    def prediction_columns(self) -> tuple[str, ...]:
        by_outcome = (family.prediction_columns(name) for name, family in self.outcomes.items())
        return tuple(column for columns in by_outcome for column in columns)

    def missing_codes(self, variable: Declared | Date | None) -> tuple[str, ...]:
        """Return a variable's own codes and every column's. A level of its own stays a level."""
        levels = level_codebook(getattr(variable, "levels", ()))
        general = tuple(code for code in self.columns.missing if code not in levels)
        return (variable.missing if variable else ()) + general

    @cached_property
    def likelihood(self) -> Likelihood:
        """Return the likelihood of arrays whose last axis is the tasks."""
        return side_by_side([task.likelihood for task in self.tasks])

    def task_positions(self, outcome: str) -> list[int]:
        return [position for position, task in enumerate(self.tasks) if task.outcome == outcome]

    def column_positions(self, outcome: str) -> list[int]:
        """Return where the outcome's columns are among `outcome_columns`."""
        return list(self._column_positions[outcome])

    @cached_property
    def _column_positions(self) -> dict[str, tuple[int, ...]]:
        position_of = list(self.outcome_columns).index
        return {
            name: tuple(map(position_of, family.columns(name)))
            for name, family in self.outcomes.items()
        }

    def labels(self, outcomes: Floats) -> Floats:
        """Return rows × tasks of labels, from rows × `outcome_columns`."""
        labels = [
            family.task_labels(outcomes[:, self.column_positions(name)])
            for name, family in self.outcomes.items()
        ]
        return np.hstack(labels)

    def predictions(self, linear: Floats, nuisance: Mapping[str, Floats]) -> Floats:
        """Return rows × `prediction_columns`, from rows × tasks of the linear predictor."""
        predictions = []
        for name, family in self.outcomes.items():
            predictors = linear[:, self.task_positions(name)]
            predictions.append(family.predictions(predictors, nuisance.get(name, np.zeros(0))))
        return np.hstack(predictions)

    def with_method(self, method: str, **settings: Any) -> "Study":
        """Return this study under another method, or with some of a method's settings changed."""
        model = self.model.model_dump()
        model |= {"method": method, method: {**self.model.settings_for(method), **settings}}
        return self.model_copy(update={"model": ModelChoice(**model)})

    @model_validator(mode="after")
    def _parts_agree(self) -> Self:
        checks = (
            _clashes,
            _unusable_derivation,
            _unusable_omop,
            _unusable_population,
            _unusable_cohort,
            _unusable_synopsis,
            _unusable_analyses,
            _shared_sites,
            _excesses,
        )
        if problems := [problem for check in checks for problem in check(self)]:
            raise ValueError("\n".join(problems))
        return self


def _clashes(study: Study) -> Iterator[str]:
    for name in (*study.features, *study.outcomes, *study.inputs, *study.derived):
        if not name or name != name.strip():
            yield f"{name!r} cannot name a column: it is blank, or has a space at one end"
    for name in study.outcome_columns:
        if name in study.features:
            yield f"[outcomes] {name}: it is also under [features], which gives the answer away"
    for role, column in study.columns.roles.items():
        if column in study.outcome_columns or (column in study.features and role != "group"):
            table = "outcomes" if column in study.outcome_columns else "features"
            yield f"[columns] {role}: {column!r} is also under [{table}]"
        elif role != "site" and column == study.columns.site:
            yield f"[columns] {role}: {column!r} is also the site column"
    for column in duplicates(["id", *study.prediction_columns]):
        yield f"[outcomes]: predictions would have two columns named {column!r}. Rename an outcome"


def _unusable_derivation(study: Study) -> Iterator[str]:
    others: dict[str, Container[str]] = {
        "features": study.features,
        "outcomes": study.outcome_columns,
        "derived": study.derived,
    }
    for name in study.inputs:
        for table in (table for table, names in others.items() if name in names):
            yield f"[inputs] {name}: it is also under [{table}]. Keep one"
    for role, column in study.columns.roles.items():
        if column in study.derived:
            yield f"[columns] {role}: {column!r} must be read from the table, and not derived"
    yield from study.derivation.problems
    for name in sorted(study.features.keys() & study.derived.keys()):
        used = study.derivation.needed_for([name]) - {name}
        if answer := min(used & study.outcome_columns.keys(), default=None):
            yield f"[derived] {name}: a feature made from the outcome {answer!r} gives it away"


def _unusable_omop(study: Study) -> Iterator[str]:
    if study.omop is not None:
        names = (*study.variables, *study.cohort.only, *study.cohort.complete)
        read = {name: study.variables.get(name) for name in names if name not in study.derived}
        yield from study.omop.problems(read, study.outcomes)


def _unusable_population(study: Study) -> Iterator[str]:
    for name, attribute in study.population.items():
        place = f"[population] {name}"
        column = attribute.column
        cuts = attribute.cuts
        feature = study.features.get(column)
        if feature is None:
            hint = suggestion(column, study.features)
            yield f"{place}: {column!r} is not under [features]{hint}"
        elif not isinstance(feature, Number):
            if cuts:
                yield f"{place}: {column!r} is not a number, so it takes no cuts"
        elif not cuts:
            yield f"{place}: {column!r} is a number, so it needs cuts, such as cuts = [16, 65]"
        elif any(low >= high for low, high in pairwise(cuts)):
            yield f"{place}: cuts must rise"
        elif cuts[0] < feature.range[0] or cuts[-1] > feature.range[1]:
            yield f"{place}: cuts must lie within the range of {column!r}"


def _unusable_cohort(study: Study) -> Iterator[str]:
    for name, codes in study.cohort.only.items():
        variable = study.variables.get(name)
        if isinstance(variable, Date):
            yield f"[cohort] only.{name}: it is a date, so compare it in `where`"
            continue
        if not codes:
            yield f"[cohort] only.{name}: list at least one code"
        for code in codes if variable else ():
            if isinstance(variable, Number):
                if not is_number(code):
                    yield f"[cohort] only.{name}: {code!r} is not a number"
            elif variable and level_codebook(variable.levels).get(code) is None:
                yield f"[cohort] only.{name}: {code!r} is not one of its levels"


def _unusable_synopsis(study: Study) -> Iterator[str]:
    choice = study.synopsis
    numbers = [name for name, feature in study.features.items() if isinstance(feature, Number)]
    for key, names, allowed, what in (
        ("cross", choice.cross, [*study.features, *study.population], "a feature"),
        ("curves", choice.curves, numbers, "a number under [features]"),
        ("omit", choice.omit, [*study.features, *study.outcomes], "a feature or an outcome"),
    ):
        for name in names:
            if name not in allowed:
                yield f"[synopsis] {key}: {name!r} is not {what}{suggestion(name, allowed)}"
    for name in choice.omit:
        if name in (*study.crossed, *choice.curves):
            yield f"[synopsis] omit: {name!r} is also under `cross` or `curves`"
    if {*study.features, *study.outcomes} <= set(choice.omit):
        yield "[synopsis] omit: it leaves nothing to measure"


def _unusable_analyses(study: Study) -> Iterator[str]:
    return (problem for problem in study._parsed_protocol if isinstance(problem, str))


def _shared_sites(study: Study) -> Iterator[str]:
    first: dict[str, str] = {}
    for environment, sites in study.environments.items():
        for site in sites:
            if first.setdefault(site, environment) != environment:
                yield f"[environments] {environment}: {site!r} is also in {first[site]!r}"


def _excesses(study: Study) -> Iterator[str]:
    for table, count, limit, what in (
        ("features", len(study.features), MAX_FEATURES, "features"),
        ("inputs", len(study.inputs), MAX_FEATURES, "inputs"),
        ("derived", len(study.derived), MAX_FEATURES, "lines"),
        ("outcomes", len(study.tasks), MAX_TASKS, "tasks"),
        ("environments", sum(map(len, study.environments.values())), MAX_SITES, "sites"),
    ):
        if count > limit:
            yield f"[{table}]: {count:,} {what}, and the limit is {limit:,}"
