"""An answer in words, for the page and for the terminal."""

from collections.abc import Iterator

from fedgrove_server.explore import statements, vocabulary
from fedgrove_server.explore.exploration import Answer
from fedgrove_server.explore.listings import Listing
from fedgrove_server.explore.regression import Regression
from fedgrove_server.reporting.table1_titles import split_title
from fedgrove_shared.reporting.cells import listed
from fedgrove_shared.small_counts import nearest_tens
from fedgrove_shared.study.formula import MODEL_NAMES
from fedgrove_shared.synopsis.stored import Synopsis

CONFIDENTIAL = (
    "The synopsis has exact sums and no guarantee of privacy, so it is confidential. What is read "
    "from it is still an approximation."
)


def about(count: float) -> str:
    return f"about {nearest_tens(count):,.0f}"


def fitted_to(fitted: Regression, synopsis: Synopsis) -> str:
    """Return a sentence that names the model, and counts its complete cases."""
    model = vocabulary.capitalised(MODEL_NAMES[fitted.model.outcome.type])
    outcome = vocabulary.phrase(synopsis.study, fitted.model.name)
    events = fitted.model.events
    return (
        f"{model} of {outcome} was fitted to the {synopsis.unit} with no missing value in the "
        f"formula: {about(fitted.people)} of {nearest_tens(synopsis.people):,.0f}"
        f"{'' if events is None else f', with {about(events)} events'}."
    )


def allowance(synopsis: Synopsis) -> str:
    """Return what the intervals allow for."""
    noise = "" if synopsis.epsilon is None else ", the noise"
    return f"Intervals allow for sampling{noise} and the synopsis's approximation."


def summary(answer: Answer) -> Iterator[str]:
    """Yield the lines of a short account for the terminal."""
    synopsis = answer.synopsis
    if answer.fitted and answer.account:
        yield statements.headline(answer.account)
        yield fitted_to(answer.fitted, synopsis)
    elif answer.table:
        split = ""
        if answer.by or answer.effect:
            headings = [split_title(synopsis.study, heading) for heading in answer.table.groups]
            split = f", by {listed(headings)}" if headings else ""
        yield f"Table 1 of {about(synopsis.people)} {synopsis.unit}{split}."
    for listing in _listings(answer):
        yield ""
        yield from listing.lines()
    yield ""
    yield from answer.omissions
    yield f"These results are exploratory, and cost no privacy. {allowance(synopsis)}"
    if synopsis.epsilon is None:
        yield CONFIDENTIAL


def _listings(answer: Answer) -> Iterator[Listing]:
    if account := answer.account:
        if account.overall:
            yield account.effect_listing()
            yield from account.subgroup_listings()[:1]
        yield account.terms_listing()
    for curves in answer.curve_sets:
        yield curves.ends()
