"""A synopsis as it is stored, and the questions that it can and cannot answer."""

from collections.abc import Collection, Iterable
from functools import cached_property
from pathlib import Path

import numpy as np

from fedgrove_shared.arrays import Floats, Ints
from fedgrove_shared.errors import UserError
from fedgrove_shared.estimation.life_table import CENSORED, COMPETING, EVENT
from fedgrove_shared.files import storage
from fedgrove_shared.outcomes.survival import SurvivalOutcome
from fedgrove_shared.schema import Array, Schema
from fedgrove_shared.study.definition import Study
from fedgrove_shared.synopsis.cohort import ENVIRONMENT, SITE, Cohort
from fedgrove_shared.synopsis.grids import CLOSE
from fedgrove_shared.synopsis.population import Dimension, Population
from fedgrove_shared.synopsis.products import Axis, Block
from fedgrove_shared.synopsis.variables import Variable, variables_of

SYNOPSIS_FOLDER = "synopsis"
SYNOPSIS_FILE = "synopsis.json"
AGAIN = "and run `describe` again"


class ReleasedSum(Schema):
    """This is a total, as the coordinator opened it."""

    value: Array
    variance: float


class Synopsis(Schema):
    study: Study
    epsilon: float | None
    """This is what the release cost. With exact sums it is None, and the synopsis confidential."""
    sites: tuple[str, ...]
    dropped: tuple[str, ...]
    """The run went on without these sites."""
    environments: tuple[str, ...]
    site_environments: tuple[int, ...]
    """This is each site's position among the `environments`, if there are any."""
    axes: tuple[Axis, ...]
    blocks: tuple[Block, ...]
    sums: dict[str, ReleasedSum]
    """These are all that the populations were fitted to, and the two fields above define them."""
    populations: tuple[Population, ...]
    """There is one, unless the study was too wide for its variables to be measured together."""

    def __repr__(self) -> str:
        """Say what it holds in words, since its arrays would fill many screens."""
        study = self.study
        sites = len(set(self.sites) - set(self.dropped))
        cost = "Its sums are exact, so it is confidential."
        if self.epsilon is not None:
            cost = f"It cost ε = {self.epsilon:.3g}, and exploring it costs nothing more."
        names = {
            "Features": [name for name in study.features if self.has(name)],
            "Outcomes": [name for name in study.outcomes if self.has(name)],
            "Measured for interactions": study.crossed,
            "Measured for splines": study.synopsis.curves,
        }
        lines = [
            f"Synopsis of {study.name}: about {self.people:,.0f} {self.unit} at {sites} sites",
            cost,
            *(f"{heading}: {', '.join(listed)}" for heading, listed in names.items() if listed),
        ]
        return "\n".join(lines)

    __str__ = __repr__

    @property
    def people(self) -> float:
        return float(self.populations[0].weights.sum())

    @property
    def band_noise(self) -> float:
        """Return the noise in one count of a number's finer histogram, or 0 if there is none."""
        return float(self.sums["numbers"].variance ** 0.5) if "numbers" in self.sums else 0

    @property
    def unit(self) -> str:
        return unit_of(self.study)

    @cached_property
    def variables(self) -> tuple[Variable, ...]:
        return variables_of(self.study)

    def save(self, folder: Path) -> None:
        storage.save(folder / SYNOPSIS_FILE, self, private=self.epsilon is None, durable=True)

    def has(self, name: str) -> bool:
        """Say whether a feature, an outcome, `SITE` or `ENVIRONMENT` was measured."""
        if name in (SITE, ENVIRONMENT):
            return self.study.report.by_site if name == SITE else bool(self.environments)
        return any(variable.owner == name for variable in self.variables)

    def cohort(self, names: Iterable[str]) -> Cohort:
        """Return made-up people with these features, outcomes, `SITE` or `ENVIRONMENT`."""
        names = list(names)
        population = self.population_with(names)
        for variable in (variable for variable in self.variables if variable.owner in names):
            if population.dimension(variable.name).is_faint:
                raise UserError(
                    f"The synopsis cannot tell the values of {variable.name} apart. If its range "
                    "is hundreds of times their spread, declare a narrower one. If few people "
                    "have a value other than the commonest, derive a yes or no from it, or "
                    "measure fewer variables. Then run `describe` again."
                )
        return Cohort(self.columns_of(population, names), population.weights, population.errors)

    def columns_of(self, population: Population, names: Collection[str]) -> dict[str, Floats]:
        return self._columns(population, population.cells, names, None)

    def population_with(self, names: Collection[str]) -> Population:
        for name in names:
            self._require(name)
        needed = {variable.name for variable in self.variables if variable.owner in names}
        for population in self.populations:
            if needed <= set(population.names):
                return population
        raise UserError(
            "The study has too many variables for all to be measured together, so this synopsis "
            "serves for Table 1 and little more. List those that no regression needs under "
            f"`omit` in [synopsis], {AGAIN}."
        )

    def require_crossed(self, first: str, second: str) -> None:
        """Refuse an interaction that was not measured, since it would come out near zero."""
        self.population_with([first, second])
        if {first, second} & {SITE, ENVIRONMENT}:
            raise UserError("A synopsis cannot tell how an effect differs between settings.")
        if not {first, second} & set(self.study.crossed):
            raise UserError(
                f"The synopsis did not measure how the effect of {first} depends on {second}. "
                f'Add cross = ["{first}"] under [synopsis] in the study file, {AGAIN}.'
            )
        if len(self.populations) > 1 or not self.blocks[0].triples:
            raise UserError(
                "The study has too many variables for any to be crossed. List some under `omit` "
                f"in [synopsis], or cross fewer, {AGAIN}."
            )

    def require_curve(self, name: str, degrees: int) -> None:
        """Refuse a spline that is freer than what was measured, which would come out straight."""
        measured = self.dimension(name).scores
        if degrees <= measured:
            return
        remedy = "Use fewer."
        if name not in self.study.synopsis.curves:
            remedy = f'For up to 4, add curves = ["{name}"] under [synopsis], {AGAIN}.'
        raise UserError(
            f"The synopsis measured {name} with {measured} degrees of freedom, and the spline has "
            f"{degrees}. {remedy}"
        )

    def unmeasured_levels(self, name: str) -> set[int]:
        """Return the levels whose people were counted, but not described."""
        if name == ENVIRONMENT or name in self.study.outcomes:
            return set()
        populations = [one for one in self.populations if name in one.names]
        return {level for one in populations for level in one.dimension(name).unscored_levels}

    def dimension(self, name: str) -> Dimension:
        """Return how a feature, or one of the outcomes' `variables`, was measured."""
        return next(one.dimension(name) for one in self.populations if name in one.names)

    def draw(self, rows: int, random: np.random.Generator) -> dict[str, Floats]:
        """Return columns as in a `Cohort`, for so many people who each count once.

        In a wide study, each later block's rows are drawn given the variables that all share.
        """
        names = [*(variable.owner for variable in self.variables), SITE, ENVIRONMENT]
        names = [name for name in names if self.has(name)]
        first, *later = self.populations
        chosen = random.choice(len(first.weights), rows, p=first.weights / first.weights.sum())
        columns = self._columns(first, first.cells[:, chosen], names, random)
        for population in later:
            matches = _matching_rows(population, first, chosen, random)
            drawn = self._columns(population, population.cells[:, matches], names, random)
            columns = drawn | columns
        return columns

    def _require(self, name: str) -> None:
        if self.has(name):
            return
        if name == SITE:
            remedy = f"Set `by_site = true` under [report], {AGAIN}."
            raise UserError(f"The synopsis does not tell the sites apart. {remedy}")
        if name == ENVIRONMENT:
            remedy = f"Name kinds of two or more sites under [environments], {AGAIN}."
            raise UserError(f"The synopsis has no environments. {remedy}")
        raise UserError(
            f"The synopsis left {name} out. Take it from `omit` in [synopsis], {AGAIN}."
        )

    def _columns(
        self,
        population: Population,
        cells: Ints,
        names: Collection[str],
        random: np.random.Generator | None,
    ) -> dict[str, Floats]:
        """With `random`, numbers are spread between their points. Times always are."""
        cells_of = dict(zip(population.names, cells.astype(np.int64), strict=True))
        chosen = [one for one in self.variables if one.owner in names and one.name in cells_of]
        columns = {}
        for variable in chosen:
            dimension = population.dimension(variable.name)
            if variable.kind == "number" and random:
                columns[variable.name] = dimension.spread(cells_of[variable.name], random)
            elif variable.kind != "follow-up":
                columns[variable.name] = dimension.values(cells_of[variable.name])
        for variable in reversed(chosen):
            family = self.study.outcomes.get(variable.owner)
            if variable.kind == "follow-up" and isinstance(family, SurvivalOutcome):
                columns |= _follow_up(family, population, variable.name, cells_of, random)
        if SITE in cells_of:
            columns[SITE] = cells_of[SITE].astype(float)
            if self.environments:
                columns[ENVIRONMENT] = np.array(self.site_environments, float)[cells_of[SITE]]
        elif ENVIRONMENT in cells_of:
            columns[ENVIRONMENT] = cells_of[ENVIRONMENT].astype(float)
        return columns


def unit_of(study: Study) -> str:
    """Return the words for what a noisy count counts. The rows of a `group` count once in all."""
    if not (group := study.columns.group):
        return "records"
    is_follow_up = any(family.has_entry for family in study.outcomes.values())
    return "people" if is_follow_up else f"groups by {group}"


def load_synopsis(path: Path) -> Synopsis:
    """Read a synopsis from its folder, or from that of the run or the coordinator above it."""
    inner = Path(SYNOPSIS_FOLDER, SYNOPSIS_FILE)
    for file in (path / SYNOPSIS_FILE, path / inner, path / "coordinator" / inner):
        if file.is_file():
            return storage.load(file, Synopsis)
    raise UserError(
        f"{path} holds no synopsis. Give the folder coordinator/{SYNOPSIS_FOLDER} of a `describe` "
        "run of fedgrove 0.3.0 or later."
    )


def _follow_up(
    family: SurvivalOutcome,
    population: Population,
    name: str,
    cells_of: dict[str, Ints],
    random: np.random.Generator | None,
) -> dict[str, Floats]:
    """Return a survival outcome's columns.

    For an analysis, tied events are put in a random order just before their time. That gives what
    Efron's rule for ties gives.
    """
    dimension = population.dimension(name)
    status = dimension.status(cells_of[name])
    generator = random or np.random.default_rng(0)
    time = dimension.spread(cells_of[name], generator)
    columns = {}
    if family.entry:
        entry = population.dimension(family.entry).spread(cells_of[family.entry], generator)
        shortest = 1 if dimension.whole else CLOSE * family.horizons[-1]
        time = entry + time.clip(shortest)
        status = np.where(np.isnan(time), np.nan, status)
        columns[family.entry] = np.where(np.isnan(time), np.nan, entry)
    if random is None:
        start = columns.get(family.entry or "", 0)
        time -= (status != CENSORED) * CLOSE * (time - start) * generator.random(len(time))
    columns[family.time] = time
    for cause, code in zip(family.causes, (EVENT, COMPETING), strict=False):
        columns[cause] = np.where(np.isnan(status), np.nan, status == code)
    return columns


def _matching_rows(
    population: Population, first: Population, chosen: Ints, random: np.random.Generator
) -> Ints:
    """Return a row of `population` for each chosen row of the `first`, by statistical matching.

    Both samples are sorted by the variables that they share, and paired off in that order. Those
    have the same margins in both, so nearly every pair agrees in the leading ones.
    """
    shared = [name for name in reversed(first.names) if name in population.names]
    shares = population.weights / population.weights.sum()
    drawn = random.choice(len(shares), len(chosen), p=shares)
    if not shared:
        return drawn
    order = np.lexsort([first.cells_of(name)[chosen] for name in shared])
    matches = np.empty_like(drawn)
    matches[order] = drawn[np.lexsort([population.cells_of(name)[drawn] for name in shared])]
    return matches
