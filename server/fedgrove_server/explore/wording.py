"""An answer in words, for the page and for the terminal."""

from collections.abc import Iterator, Sequence

from fedgrove_server.explore.exploration import Answer
from fedgrove_server.explore.inference import Line
from fedgrove_server.explore.regression import Regression
from fedgrove_shared.reporting.cells import figures
from fedgrove_shared.small_counts import nearest_tens
from fedgrove_shared.study.formula import MODEL_NAMES
from fedgrove_shared.synopsis.stored import Synopsis

CONFIDENTIAL = (
    "The synopsis has exact sums and no guarantee of privacy, so it is confidential. What is read "
    "from it is still an approximation."
)


def about(count: float) -> str:
    return f"about {nearest_tens(count):,.0f}"


def measure_title(measure: str) -> str:
    return measure.replace("_", " ").capitalize()


def p_text(p_value: float) -> str:
    return "<0.001" if p_value < 0.001 else f"{p_value:.{3 if p_value < 0.1 else 2}f}"


def fitted_to(fitted: Regression, synopsis: Synopsis) -> str:
    """Return a sentence that names the model, and counts its complete cases."""
    title = MODEL_NAMES[fitted.model.outcome.type]
    events = fitted.model.events
    return (
        f"{title[0].upper()}{title[1:]} of {fitted.model.label}, on the {synopsis.unit} with no "
        f"blank in the formula: {about(fitted.people)} of {nearest_tens(synopsis.people):,.0f}"
        f"{'' if events is None else f', with {about(events)} events'}."
    )


def allowance(synopsis: Synopsis) -> str:
    """Return what the intervals allow for."""
    noise = "" if synopsis.epsilon is None else ", the noise"
    return f"Intervals allow for sampling{noise} and the synopsis's approximation."


def summary(answer: Answer) -> Iterator[str]:
    """Yield the lines of a short account for the terminal."""
    synopsis = answer.synopsis
    if answer.fitted is None:
        split = f", by {answer.by or answer.effect}" if answer.by or answer.effect else ""
        yield f"Table 1 of {about(synopsis.people)} {synopsis.unit}{split}."
    else:
        yield fitted_to(answer.fitted, synopsis)
        key = answer.fitted.model.ratio or "coefficient"
        slopes = [
            answer.coefficients[position] for position in answer.fitted.fitted_terms.coefficients
        ]
        yield from aligned(
            "Term", measure_title(key), [(line["term"], key, line) for line in slopes]
        )
    if contrasts := [line for line in answer.effects if line["reference"] is not None]:
        rows = [(contrast_title(line), "value", line) for line in contrasts]
        yield from aligned(f"Standardised effect of {answer.effect}", "Estimate", rows)
    if answer.curves:
        ends = [[*curve.lines()][-1] for curve in answer.curves]
        yield from aligned("Curve", "Risk", [(_curve_end(end), "risk", end) for end in ends])
    yield ""
    yield from answer.omissions
    yield f"These results are exploratory, and cost no privacy. {allowance(synopsis)}"
    if synopsis.epsilon is None:
        yield CONFIDENTIAL


def contrast_title(line: Line) -> str:
    measure = measure_title(str(line["measure"])).lower()
    parts = (
        line["subgroup"],
        line["task"],
        f"{measure}, {line['level']} against {line['reference']}",
    )
    return ": ".join(str(part) for part in parts if part)


def _curve_end(line: Line) -> str:
    until = "" if line["time"] is None else f" by {line['time']:g}"
    parts = (line["subgroup"], line["group"], f"{line['task']}{until}")
    return ": ".join(str(part) for part in parts if part)


def aligned(first: str, second: str, rows: Sequence[tuple[object, str, Line]]) -> Iterator[str]:
    """Yield a table. Each row is its name, the key of its estimate, and its line."""
    has_tests = "p_value" in rows[0][2]
    table = [[first, second, "95% interval", "p" if has_tests else "", ""]]
    for name, key, line in rows:
        texts = ["", "", ""]
        if line[key] is not None:
            value, low, high = (figures(float(line[end] or 0)) for end in (key, "low", "high"))
            p_value = line.get("p_value")
            texts = [value, f"{low} to {high}", "" if p_value is None else p_text(float(p_value))]
        table.append([str(name), *texts, str(line["note"])])
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    yield ""
    for name, *numbers, note in table:
        padded = [text.rjust(width) for text, width in zip(numbers, widths[1:], strict=False)]
        yield "  ".join([name.ljust(widths[0]), *padded, note]).rstrip()
