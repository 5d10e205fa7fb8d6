"""The one `SELECT` that turns an OMOP database into a study's table, a row for each person.

Of the study's own text, only the names of columns enter it, and they are quoted. A record is dated
by its start alone: that a drug went on being taken is not known on the index date.

Day 0 is as in ATLAS with its initial events limited to the earliest: records are first held to an
observation period and the days before them, and the earliest of those that remain is taken.

A person's row must not depend on the order in which the database meets records, since other people
change that order. So the only aggregates are COUNT, MIN and MAX, and a ranking ends with the value
that it picks: records that still tie give the same result.
"""

from dataclasses import dataclass, field
from datetime import date
from textwrap import indent
from typing import Literal

from fedgrove_client.tables.readers.omop.tables import Cdm, concept_or_zero, has_number, identifier
from fedgrove_client.tables.sheet import OmopFollowUp
from fedgrove_shared.outcomes.survival import SurvivalOutcome
from fedgrove_shared.study.definition import Study
from fedgrove_shared.study.omop import DEATH_GAP, SEXES, Omop, OmopFeature, OmopOutcome, listed

DeathsUntil = date | Literal["observation"] | None

_OPERATORS = {
    "=": (0, 4172703),
    "<": (4171756,),
    "<=": (4171754,),
    ">": (4172704,),
    ">=": (4171755,),
}
_QUERY = """\
WITH index_records AS (
  SELECT DISTINCT r.{index_person} AS person_id, {index_date} AS index_date
  FROM {index_table} r
  WHERE {index_matches}
), screened AS (
  -- Day 0 is the first index record that has enough observation before it.
  -- A person is a row of the person table, however their records spell its id.
  SELECT p.person_id, COUNT(o.person_id) AS records_observed,
    MIN(CASE WHEN {period_start} <= {first_day} THEN c.index_date END) AS index_date
  FROM index_records c
  JOIN {person} p ON p.person_id = c.person_id
  LEFT JOIN {observation_period} o ON o.person_id = p.person_id
    AND {period_start} <= 0
    AND {period_end} >= 0
  GROUP BY p.person_id
), observed AS (
  -- Days are counted from day 0.
  SELECT c.person_id, c.index_date, MAX(p.gender_concept_id) AS gender_concept_id,
    MAX(NULLIF(CAST(p.year_of_birth AS INTEGER), 0) * 10000
      + COALESCE(NULLIF(CAST(p.month_of_birth AS INTEGER), 0), 7) * 100
      + COALESCE(NULLIF(CAST(p.day_of_birth AS INTEGER), 0), 1)) AS born_yyyymmdd,
    MAX({period_end}) AS period_end,
    MIN({death_day}) AS death_day
  FROM screened c
  JOIN {person} p ON p.person_id = c.person_id
  JOIN {observation_period} o ON o.person_id = c.person_id
  LEFT JOIN {death} d ON d.person_id = c.person_id
  WHERE {period_start} <= {first_day}
    AND {period_end} >= 0
  GROUP BY c.person_id, c.index_date
), study_cohort AS (
  -- Records are followed to last_day, and whether a person is alive to last_vital_day.
  SELECT person_id, index_date, gender_concept_id, born_yyyymmdd, period_end, death_day,
    CASE WHEN death_day <= period_end + {gap} THEN death_day ELSE period_end END AS last_day,
    {last_vital_day} AS last_vital_day
  FROM observed c
  WHERE death_day IS NULL OR death_day >= 0
), found AS (
  -- For each variable, a person's latest value, their count, or the day of their first record.
  SELECT person_id, 0 AS variable, 0 AS value FROM study_cohort{found}
), wide AS (
  SELECT {wide}
  FROM found
  GROUP BY person_id
)
SELECT
{columns}
FROM study_cohort c
JOIN wide w ON w.person_id = c.person_id
ORDER BY c.person_id
"""
_RECORDS = """\
FROM study_cohort c JOIN {table} r ON r.{person} = c.person_id
WHERE {matches}
  AND {day} BETWEEN {first} AND {last}"""
_AGGREGATE = """\
SELECT c.person_id, {number}, {aggregate}
{records}
GROUP BY c.person_id"""
_LATEST_VALUE = """\
SELECT person_id, {number}, value FROM (
  SELECT c.person_id, {value} AS value, ROW_NUMBER() OVER (
    PARTITION BY c.person_id
    ORDER BY {day} DESC,
      {latest_first},
      {value} DESC NULLS LAST
  ) AS place
{records}
    AND {unit} = {wanted_unit}
    AND {has_number}
) ranked WHERE place = 1"""


@dataclass(frozen=True)
class OmopQuery:
    """Its result has `columns`, `people_left`, `follow_up`, `other_operators`, then `person_id`."""

    study: Study
    omop: Omop
    cdm: Cdm
    deaths_until: DeathsUntil
    left_blank: frozenset[str] = field(default_factory=frozenset)
    """The variables that are not read, or that this database cannot give."""

    @property
    def columns(self) -> dict[str, str]:
        """Give the SQL for each of the study's columns, under its name."""
        roles = self.study.columns
        columns = {name: "c.person_id" for name in (roles.id, roles.group) if name is not None}
        for name, variable in self.omop.variables.items():
            if isinstance(variable, OmopFeature):
                sql = {name: self._feature(name, variable)}
            else:
                sql = self._outcome(name, variable)
            columns |= dict.fromkeys(sql, "NULL") if name in self.left_blank else sql
        return columns

    @property
    def people_left(self) -> dict[str, str]:
        """Give the SQL for the people who come to each of the entry rules. Every row repeats it."""
        counts = [
            f"COUNT(DISTINCT person_id) FROM {self.cdm.table('person')}",
            "COUNT(*) FROM screened",
            "COUNT(*) FROM screened WHERE records_observed > 0",
        ]
        if self.omop.prior_observation:
            counts.append("COUNT(*) FROM observed")
        return {
            f"people before rule {rule}": f"(SELECT {count})"
            for rule, count in enumerate(counts, start=1)
        }

    @property
    def follow_up(self) -> dict[str, str]:
        """Give the SQL for the fields of `OmopFollowUp`."""
        return {day: f"c.{day}" for day in OmopFollowUp._fields}

    @property
    def other_operators(self) -> dict[str, str]:
        """By measurement, give the SQL for whether its operator left the latest result blank."""
        return {
            name: f"w.blank{self._number(name)}"
            for name, feature in self.omop.features.items()
            if feature.has_operators and name not in self.left_blank
        }

    @property
    def sql(self) -> str:
        cdm = self.cdm
        index = cdm.records(self.omop.index.type)
        searched = [
            name
            for name, variable in self.omop.variables.items()
            if variable.has_records and name not in self.left_blank
        ]
        columns = [
            *self.columns.items(),
            *((f"({name})", sql) for name, sql in (self.people_left | self.follow_up).items()),
            *((f"({name}: other operator)", sql) for name, sql in self.other_operators.items()),
            ("(person_id)", "c.person_id"),
        ]
        return _QUERY.format(
            index_person=index.person,
            index_date=cdm.date(f"r.{index.date}"),
            index_table=index.table,
            index_matches=cdm.matches(self.omop.index),
            person=cdm.table("person"),
            observation_period=cdm.table("observation_period"),
            death=cdm.table("death"),
            period_start=cdm.day("o.observation_period_start_date"),
            period_end=cdm.day("o.observation_period_end_date"),
            death_day=cdm.day("d.death_date"),
            first_day=-self.omop.prior_observation,
            gap=DEATH_GAP,
            last_vital_day=self._last_vital_day(),
            found="".join(indent(f"\nUNION ALL\n{self._found(name)}", "  ") for name in searched),
            wide=",\n    ".join(["person_id", *map(self._side_by_side, searched)]),
            columns=",\n".join(f"  {sql} AS {identifier(name)}" for name, sql in columns),
        )

    def _number(self, name: str) -> int:
        return 1 + list(self.omop.variables).index(name)

    def _last_vital_day(self) -> str:
        if self.deaths_until is None:
            return "COALESCE(death_day, period_end)"
        if self.deaths_until == "observation":
            known_until = "period_end"
        else:
            register_end = self.cdm.day(f"'{self.deaths_until}'")
            known_until = f"CASE WHEN {register_end} > period_end THEN {register_end} "
            known_until += "ELSE period_end END"
        counted = f"death_day <= period_end + {DEATH_GAP} OR death_day <= {known_until}"
        return f"CASE WHEN {counted} THEN death_day ELSE {known_until} END"

    def _found(self, name: str) -> str:
        variable = self.omop.variables[name]
        table = self.cdm.records(variable.type)
        day = self.cdm.day(f"r.{table.date}")
        first, last = variable.window if isinstance(variable, OmopFeature) else (1, "c.last_day")
        records = _RECORDS.format(
            table=table.table,
            person=table.person,
            matches=self.cdm.matches(variable),
            day=day,
            first=first,
            last=last,
        )
        if isinstance(variable, OmopOutcome):
            aggregate = f"MIN({day})"
        elif variable.unit is None:
            aggregate = "COUNT(*)"
        else:
            return self._latest_value(name, variable, day, records)
        return _AGGREGATE.format(number=self._number(name), aggregate=aggregate, records=records)

    def _latest_value(self, name: str, feature: OmopFeature, day: str, records: str) -> str:
        kind = feature.type
        value = "r.value_as_number"
        if feature.has_operators:
            operator = concept_or_zero(self.cdm.optional(kind, "operator_concept_id"))
            accepted = (concept for sign in feature.operators for concept in _OPERATORS[sign])
            value = f"CASE WHEN {operator} IN ({listed(accepted)}) THEN {value} END"
        latest_first = f"CAST(r.{kind}_id AS BIGINT) DESC NULLS LAST"
        if (kind, f"{kind}_datetime") not in self.cdm.absent:
            time = f"r.{kind}_datetime"
            time_unless_blank = f"CASE WHEN CAST({time} AS TEXT) <> '' THEN {time} END"
            latest_first = f"{time_unless_blank} DESC NULLS LAST, {latest_first}"
        return _LATEST_VALUE.format(
            number=self._number(name),
            value=value,
            day=day,
            latest_first=latest_first,
            records=indent(records, "  "),
            unit=concept_or_zero("r.unit_concept_id"),
            wanted_unit=feature.unit,
            has_number=has_number(),
        )

    def _side_by_side(self, name: str) -> str:
        number = self._number(name)
        sql = f"MAX(CASE WHEN variable = {number} THEN value END) AS v{number}"
        if name in self.other_operators:
            blank = f"variable = {number} AND value IS NULL"
            sql += f", COUNT(CASE WHEN {blank} THEN 1 END) AS blank{number}"
        return sql

    def _feature(self, name: str, feature: OmopFeature) -> str:
        match feature.type:
            case "age":
                # Division rounds towards zero, so a baby is 0 even if 1 July is still to come.
                return f"({self.cdm.dialect.index_yyyymmdd} - c.born_yyyymmdd) / 10000"
            case "sex":
                cases = " ".join(f"WHEN {concept} THEN '{sex}'" for concept, sex in SEXES.items())
                return f"CASE {concept_or_zero('c.gender_concept_id')} {cases} END"
            case "index_date":
                return "c.index_date"
        value = f"w.v{self._number(name)}"
        if feature.unit is not None:
            return value
        if feature.count:
            return f"COALESCE({value}, 0)"
        return f"CASE WHEN {value} IS NULL THEN 0 ELSE 1 END"

    def _outcome(self, name: str, event: OmopOutcome) -> dict[str, str]:
        outcome = self.study.outcomes[name]
        last_day = "c.last_day" if event.has_records else "c.last_vital_day"
        died = f"c.death_day = {last_day}"
        if event.has_records:
            day = f"w.v{self._number(name)}"
            happened = f"{day} <= {event.within}"
        else:
            day = "c.death_day"
            happened = f"{died} AND {day} <= {event.within}"
        yes_or_no = f"CASE WHEN {happened} THEN 1 ELSE 0 END"
        followed_throughout = f"{last_day} >= {event.within}"
        if not isinstance(outcome, SurvivalOutcome):
            # To keep the early events of those who were lost, and not the rest, would inflate risk.
            return {name: f"CASE WHEN {followed_throughout} OR {died} THEN {yes_or_no} END"}
        censored = f"WHEN {followed_throughout} THEN {event.within} ELSE {last_day}"
        columns = {
            outcome.time: f"CASE WHEN {happened} THEN {day} {censored} END",
            outcome.event: yes_or_no,
        }
        if outcome.competing:
            died_first = f"WHEN {died} AND c.death_day <= {event.within} THEN 1"
            columns[outcome.competing] = f"CASE WHEN {happened} THEN 0 {died_first} ELSE 0 END"
        return columns
