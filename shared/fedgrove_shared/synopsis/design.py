"""What the second round measures, as chosen from the first round's margins."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import NamedTuple

import numpy as np

from fedgrove_shared.arrays import Flags, Floats, Ints
from fedgrove_shared.limits import MAX_SYNOPSIS_TERMS
from fedgrove_shared.privacy.contribution import clip_factors
from fedgrove_shared.study.definition import Study
from fedgrove_shared.synopsis.margins import Margin
from fedgrove_shared.synopsis.products import Block, with_constant
from fedgrove_shared.synopsis.scores import MAX_DEGREES, Scores, scores_of

APPROXIMATION = 0.03
"""This is κ: the typical size, as a correlation, of an association that no sum measures."""
FEWEST_DEGREES = 2
"""With one score, a number would have the same shape in every column of Table 1."""
QUICK_TERMS = 2_200
COLUMN_OUTCOMES = 3
"""A study that is too wide for one block has Table 1 split by only so many outcomes."""
BLOCK_SCORES = 16
"""Each of its blocks has those outcomes, and about so many scores of other variables."""
TRIAL_ROWS = 2000
"""So many rows are drawn from the margins to choose the bounds."""


class Columns(NamedTuple):
    """This says what each entry of a block's z is. The first is the constant."""

    owners: Ints
    """This is its variable's position in the block, or −1."""
    units: Floats
    is_main: Flags
    is_outcome: Flags
    is_lean: bool
    """A score that is not a main one is multiplied only with outcomes, and not with features."""

    def pairs(self) -> Ints:
        """Return pairs × 2: the entries of z·zᵀ to which the population is fitted."""
        first, second = np.triu_indices(len(self.owners))
        is_within = self.owners[first] == self.owners[second]
        has_main = self.is_main[first] | self.is_main[second]
        if self.is_lean:
            has_outcome = self.is_outcome[first] | self.is_outcome[second] | (first == 0)
            has_main &= has_outcome | self.is_main[first] & self.is_main[second]
        is_kept = np.where(is_within, first == second, has_main)
        return np.column_stack([first, second])[is_kept]


@dataclass(frozen=True)
class Design:
    margins: Sequence[Margin]
    scores: Sequence[Scores]
    is_lean: bool = False
    blocks: Sequence[Block] = ()

    def columns(self, variables: Sequence[int]) -> Columns:
        scores = [self.scores[place] for place in variables]
        widths = [len(score.units) for score in scores]
        is_outcome = [self.margins[place].variable.is_outcome for place in variables]
        return Columns(
            owners=np.r_[-1, np.repeat(np.arange(len(widths)), widths)],
            units=np.concatenate([[1.0], *(score.units for score in scores)]),
            is_main=np.concatenate([[True], *(score.is_main for score in scores)]),
            is_outcome=np.r_[False, np.repeat(is_outcome, widths)],
            is_lean=self.is_lean,
        )

    def triples(self, study: Study) -> tuple[tuple[int, int, int], ...]:
        """Return the products of three that the study's crossing needs, for a block of everything.

        With c a crossed feature, x any other and y an outcome, they are c·x·y, and c·x². Without
        the second, a spread of x that differs with c would pass for a slope that does.
        """
        columns = self.columns(range(len(self.margins)))
        main = np.flatnonzero(columns.is_main)[1:].tolist()
        variables = {entry: self.margins[columns.owners[entry]].variable for entry in main}
        crossed = [entry for entry in main if variables[entry].name in study.crossed]
        features = [entry for entry in main if not columns.is_outcome[entry]]
        outcomes = [entry for entry in main if columns.is_outcome[entry]]
        triples = set()
        for c, x in product(crossed, features):
            if columns.owners[c] != columns.owners[x]:
                triples |= {(y, min(c, x), max(c, x)) for y in outcomes}
                triples |= {(b, a, a) for a, b in ((x, c), (c, x)) if not variables[a].has_levels}
        return tuple(sorted(triples))

    def terms(self, study: Study, settings: int) -> int:
        """Return the number of sums to which one block of every variable would be fitted."""
        columns = self.columns(range(len(self.margins)))
        cells = sum(np.count_nonzero(margin.people) for margin in self.margins)
        terms = int(cells) + len(columns.pairs()) + settings * len(columns.owners)
        return terms if terms > MAX_SYNOPSIS_TERMS else terms + len(self.triples(study))


def design_of(study: Study, margins: Sequence[Margin], settings: int, noise: float) -> Design:
    """Return the design, given the `noise` in a sum whose bound is 1 and that has all the budget.

    A number gets the most scores that the noise lets be seen, and that a quick fit has room for.
    Failing that, the design is lean. If even that passes `MAX_SYNOPSIS_TERMS`, the variables are
    divided among several blocks.
    """
    people = float(np.median([margin.people.sum() for margin in margins]))
    # The noise in a correlation is about the squared length of z, over the people.
    is_clear = noise * len(margins) / people < APPROXIMATION / MAX_DEGREES
    for degrees in range(MAX_DEGREES if is_clear else FEWEST_DEGREES, FEWEST_DEGREES - 1, -1):
        design = Design(margins, _scores(study, margins, degrees, noise))
        if design.terms(study, settings) <= QUICK_TERMS:
            break
    else:
        design = replace(design, is_lean=True)
    if design.terms(study, settings) <= MAX_SYNOPSIS_TERMS:
        everything = tuple(range(len(margins)))
        block = _block(design, everything, design.triples(study), people, noise)
        return replace(design, blocks=[block])
    groups = [*_groups(design)]
    noise *= len(groups) ** 0.5
    return replace(design, blocks=[_block(design, group, (), people, noise) for group in groups])


def _scores(study: Study, margins: Sequence[Margin], degrees: int, noise: float) -> list[Scores]:
    """An outcome's scores weigh more, since each question has one and only a few of the features.

    The noise in an outcome's product with a feature is least at the weight √(features ÷ outcomes),
    counted in scores, and that in two features' at 0. The weight's square root is a compromise.
    """
    scores = []
    for margin in margins:
        is_curved = margin.variable.name in study.synopsis.curves
        count_noise = noise * len(margins) ** 0.5
        most = MAX_DEGREES if is_curved else degrees
        scores.append(scores_of(margin, most, count_noise, is_curved=is_curved))
    columns = Design(margins, scores).columns(range(len(margins)))
    outcomes = int(np.count_nonzero(columns.is_main & columns.is_outcome))
    ratio = (int(columns.is_main.sum()) - outcomes) / max(outcomes, 1)
    weight = min(max(ratio, 1), BLOCK_SCORES) ** 0.25
    return [
        score._replace(table=weight * score.table, units=weight * score.units)
        if margin.variable.is_outcome
        else score
        for margin, score in zip(margins, scores, strict=True)
    ]


def _groups(design: Design) -> Iterator[tuple[int, ...]]:
    """Yield each block's variables. An outcome's stay together."""
    owned: dict[tuple[str, bool], list[int]] = {}
    for place, margin in enumerate(design.margins):
        owned.setdefault((margin.variable.owner, margin.variable.is_outcome), []).append(place)
    leading = [key for key in owned if key[1]][:COLUMN_OUTCOMES]
    shared = [place for key in leading for place in owned.pop(key)]
    group: list[int] = []
    for places in owned.values():
        if group and len(design.columns([*group, *places]).owners) > 1 + BLOCK_SCORES:
            yield (*shared, *group)
            group = []
        group += places
    yield (*shared, *group)


def _block(
    design: Design,
    variables: tuple[int, ...],
    triples: tuple[tuple[int, int, int], ...],
    people: float,
    noise: float,
) -> Block:
    random = np.random.default_rng(0)
    scores = []
    for place in variables:
        counts = design.margins[place].people
        cells = random.choice(len(counts), TRIAL_ROWS, p=counts / counts.sum())
        scores.append(design.scores[place].table[cells])
    z = with_constant(scores)
    squares = np.vecdot(z, z)
    block = Block(
        variables=variables, triples=triples, pair_bound=1, triple_bound=1, setting_bound=1
    )
    triple_lengths = np.linalg.norm(block.triple_terms(z), axis=1)
    bounds = {
        "pair_bound": _bound(squares, z.shape[1] ** 2 / 2, people, noise),
        "triple_bound": _bound(triple_lengths, len(triples), people, noise),
        "setting_bound": _bound(np.sqrt(squares), z.shape[1], people, noise),
    }
    return block.model_copy(update=bounds)


def _bound(lengths: Floats, entries: float, people: float, noise: float) -> float:
    """Return the bound B that makes the error in a sum least, given some people's `lengths` L.

    A person's term is multiplied by c = min(1, B ÷ L), and the sum by c̄ = E[c·L²] ÷ E[L²] on the
    whole. What varies about that must be made up by the model, whose error for n people has the
    variance n·(1 + n·κ²) for a term of variance 1. So the squared error is

        (entries·(noise·B)² + n·(1 + n·κ²)·E[(c − c̄)²·L²]) ÷ c̄².
    """
    if not lengths.any():
        return 1.0

    def squared_error(bound: float) -> float:
        factors = clip_factors(lengths, bound)
        overall = np.average(factors, weights=lengths**2)
        distortion = np.mean(((factors - overall) * lengths) ** 2)
        model_variance = people * (1 + people * APPROXIMATION**2)
        return float((entries * (noise * bound) ** 2 + model_variance * distortion) / overall**2)

    candidates = np.geomspace(np.median(lengths[lengths > 0]), 2 * lengths.max(), 30)
    return float(min(candidates, key=squared_error))
