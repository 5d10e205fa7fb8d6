"""A regression's results as the sentences of a paper. Their figures are those of its tables."""

from collections.abc import Iterator, Sequence

from fedgrove_server.explore import vocabulary
from fedgrove_server.explore.account import Account, JointTest
from fedgrove_server.explore.figures import Figure, lacking_words, p_words
from fedgrove_server.explore.inference import Line
from fedgrove_shared.reporting import titles
from fedgrove_shared.reporting.cells import listed

MOST_NAMED = 6
"""A sentence gives at most so many figures. Of any more, it gives the range."""


def headline(account: Account) -> str:
    """Return the effect if there is one, and otherwise the formula's first term."""
    if account.overall:
        return _of_arms(account, account.contrast_measures[0])
    first = account.formula.terms[0]
    name = first[0].name
    others = set(account.formula.variables) - {name}
    if first[0].is_spline or any(account.formula.crosses(name, other) for other in others):
        # No one figure describes a curve, or an association that differs between people.
        tests = (test for test in account.tests if test.hypothesis.term == first)
        return _of_joint_test(account, next(tests))
    parts = [
        (contrast.figure, contrast.phrase)
        for contrast in account.contrasts
        if contrast.term == first and contrast.phrase
    ]
    has_levels = name in account.fitted.design.levels
    by = vocabulary.according_to(account.study, name) if has_levels else ""
    measure = f"{'adjusted ' if others else ''}{account.own_measure.name}"
    return f"The {measure} for {_outcome(account)}{by} {series(parts)}."


def results(account: Account) -> Iterator[str]:
    """Yield the headline, among the other sentences that a paper would give with it."""
    whole = [line for line in account.overall if line["task"] == account.formula.outcome]
    for position, key in enumerate(dict.fromkeys(str(line["measure"]) for line in whole)):
        yield _of_arms(account, key, is_first=position == 0)
    if not whole:
        yield headline(account)
    yield from _interactions(account)
    yield from _direction(account)


def assumptions(account: Account) -> Iterator[str]:
    """Yield what the outcome's model takes for granted."""
    outcome = account.outcome
    if outcome.type == "ordinal":
        yield "The odds ratio was taken to be the same at every level of the outcome."
    if outcome.type == "count" and outcome.exposure:
        yield f"The offset was the logarithm of the {outcome.exposure_words}."
    if outcome.type == "survival":
        yield "Hazards were taken to be proportional over the whole of follow-up."
        if outcome.competing:
            competing = vocabulary.phrase(account.study, outcome.competing)
            yield f"They were cause-specific: the competing event ({competing}) ended follow-up."
        if outcome.entry:
            yield "People were at risk only after their own time of entry."


def series(parts: Sequence[tuple[Figure, str]]) -> str:
    """Return the rest of a sentence from its verb on, given each figure and whom it is for.

    Their brackets keep the figures apart, so they need no semicolons.
    """
    estimated = sorted((figure.ends, figure.words, whom) for figure, whom in parts if figure.ends)
    if len(parts) > MOST_NAMED and len(estimated) > 1:
        least, *_, most = (f"{words} {whom}" for _, words, whom in estimated)
        lacking = len(parts) - len(estimated)
        rest = f", with no estimate for {lacking} of the {len(parts)}" if lacking else ""
        return f"ranged from {least} to {most}{rest}"
    *others, last = (f"{figure.words} {whom}" for figure, whom in parts)
    return f"was {', '.join(others)} and {last}" if others else f"was {last}"


def _of_arms(account: Account, key: str, *, is_first: bool = True) -> str:
    """Return one measure for each arm. A later sentence need not name the variables again."""
    study = account.study
    effect = str(account.effect)
    lines = [line for line in account.overall if line["measure"] == key]
    is_contrast = key in account.contrast_measures
    measure = account.measure(key).name
    if not is_contrast:
        measure = f"standardised {measure}"
    elif len(account.formula.variables) > 1:
        measure = f"adjusted {measure}"

    def part(line: Line) -> tuple[Figure, str]:
        reference = str(line["reference"]) if is_contrast else None
        whom = vocabulary.level_phrase(study, effect, str(line["level"]), reference)
        return account.figure(line), whom

    figures = series([part(line) for line in lines])
    if not is_first:
        return f"The {measure} {figures}."
    link = "for" if is_contrast else "of"
    by = vocabulary.according_to(study, effect)
    return f"The {measure} {link} {_outcome(account)}{by} {figures}."


def _of_joint_test(account: Account, test: JointTest) -> str:
    (factor,) = test.hypothesis.term
    subject = vocabulary.phrase(account.study, factor.name)
    outcome = vocabulary.phrase(account.study, account.formula.outcome)
    extent = f"{test.hypothesis.extent}," if test.hypothesis.extent else ""
    start = f"The joint test of the association between {subject} and {outcome}{extent}"
    if test.p_value is None:
        return f"{start} was {lacking_words(str(test.line['note']))}."
    return f"{start} gave {_test_words(test)}."


def _interactions(account: Account) -> Iterator[str]:
    """Yield the tests of whether the effect differs with each variable that it is crossed with."""
    parts = []
    for test in account.tests:
        others = [factor.name for factor in test.hypothesis.term if factor.name != account.effect]
        if len(test.hypothesis.term) == 2 and len(others) == 1:
            parts.append(f"{_test_words(test)} for {vocabulary.phrase(account.study, others[0])}")
    if parts:
        tests = "Tests" if len(parts) > 1 else "The test"
        effect = vocabulary.phrase(account.study, str(account.effect))
        scale = f"on the scale of the {account.own_measure.name}"
        yield f"{tests} of interaction with {effect}, {scale}, gave {listed(parts)}."


def _test_words(test: JointTest) -> str:
    if test.p_value is None:
        return "no result"
    note = str(test.line["note"])
    return p_words(test.p_value) + (f" ({note})" if note else "")


def _direction(account: Account) -> Iterator[str]:
    """Say which way a figure runs, where a reader could take it the other way."""
    outcome = account.outcome
    better = ", which is better" if outcome.good else ""
    if outcome.type == "ordinal":
        highest = titles.value_words(outcome, len(outcome.levels) - 1)
        yield f"An odds ratio above 1 means a shift towards “{highest}”{better}."
    elif outcome.good and outcome.type == "survival":
        yield f"A hazard ratio above 1 means that the event comes sooner{better}."
    elif outcome.good and outcome.type != "binary":
        yield "Higher values of the outcome are better."


def _outcome(account: Account) -> str:
    words = vocabulary.phrase(account.study, account.formula.outcome)
    return f"a higher level of {words}" if account.outcome.type == "ordinal" else words
