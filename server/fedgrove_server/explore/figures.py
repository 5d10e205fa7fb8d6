"""One result with its measure and unit. Tables, sentences and the terminal all print it from here.

Data files hold a risk as a share. A person reads it as a percentage.
"""

from typing import NamedTuple, Self

from fedgrove_server.explore import vocabulary
from fedgrove_server.explore.inference import Line
from fedgrove_shared.amounts import with_unit
from fedgrove_shared.reporting import cells, titles
from fedgrove_shared.study.definition import Study

PER_CENT = 100
POINTS = "percentage points"


class Measure(NamedTuple):
    name: str
    """This is in lower case, as a sentence has it."""
    unit: str = ""
    factor: float = 1
    """A data file's value is multiplied by this."""
    is_ratio: bool = False

    @property
    def heading(self) -> str:
        title = vocabulary.capitalised(self.name)
        return f"{title} ({self.unit})" if self.unit else title

    @property
    def no_effect(self) -> float:
        return 1 if self.is_ratio else 0


def measure_of(study: Study, outcome_name: str, key: str) -> Measure:
    """Return what a reader is told of a data file's `measure`, such as `risk_difference`."""
    outcome = study.outcomes[outcome_name]
    name = key.replace("_", " ")
    if outcome.good:
        name = _OF_A_GOOD_OUTCOME.get(key, name)
    if key == "odds_ratio" and outcome.type == "ordinal":
        name = "common odds ratio"
    if key == "hazard_ratio" and outcome.type == "survival" and outcome.competing:
        name = "cause-specific hazard ratio"
    if key.endswith("_ratio"):
        return Measure(name, is_ratio=True)
    if key.startswith("risk"):
        return Measure(name, "%" if key == "risk" else POINTS, factor=PER_CENT)
    unit = titles.unit_of(study, outcome_name)
    if outcome.type == "count" and outcome.exposure:
        unit = f"{unit or 'events'} {outcome.per_exposure}"
    if unit == "%" and key.endswith("_difference"):
        unit = POINTS
    return Measure(name, unit)


_OF_A_GOOD_OUTCOME = {
    "risk": "chance",
    "risk_difference": "difference in chance",
    "risk_ratio": "ratio of chances",
}


class Figure(NamedTuple):
    measure: Measure
    ends: tuple[float, float, float] | None
    """These are the estimate and the ends of its 95% interval, in the measure's unit."""
    p_value: float | None
    note: str
    """This says why there is no estimate, or why it is unsure."""

    @classmethod
    def of(cls, measure: Measure, line: Line, key: str = "value") -> Self:
        """Return the figure of a data file's line, whose estimate is under `key`."""
        ends = None
        if line[key] is not None:
            value, low, high = (float(line[end] or 0) for end in (key, "low", "high"))
            ends = (measure.factor * value, measure.factor * low, measure.factor * high)
        p_value = line.get("p_value")
        return cls(measure, ends, None if p_value is None else float(p_value), str(line["note"]))

    @property
    def texts(self) -> list[str]:
        """Return the `ends`, all with the same decimals."""
        if self.ends is None:
            return []
        texts = cells.alike(*self.ends, is_ratio=self.measure.is_ratio)
        if self.measure.factor == PER_CENT and "." not in texts[0]:
            # Percentages are read beside one another, and a paper gives them all a decimal.
            return [cells.number(end, 1) for end in self.ends]
        return texts

    @property
    def cell(self) -> cells.Cell:
        if self.ends is None:
            return cells.withheld("no figure")
        middle, least, most = self.texts
        value, low, high = self.ends
        remark = ", unsure" if self.note else ""
        html = f"<b>{middle}</b> <small>({least} to {most}){remark}</small>"
        return cells.Cell(html, {"": value, "low": low, "high": high}, len(f"({least} {most})"))

    @property
    def words(self) -> str:
        """Return what follows "was" in a sentence: "1.50 (95% CI 1.20 to 1.88; p < 0.001)"."""
        if self.ends is None:
            return lacking_words(self.note)
        value, low, high = self.texts
        remarks = [f"95% CI {low} to {high}"]
        if self.p_value is not None:
            remarks.append(p_words(self.p_value))
        if self.note:
            remarks.append("unsure")
        return f"{with_unit(value, self.measure.unit)} ({'; '.join(remarks)})"


def lacking_words(note: str) -> str:
    """Return a note such as "not shown: its reason" as a sentence has it, with that in brackets."""
    verdict, _, reason = note.partition(": ")
    return f"{verdict} ({reason})" if reason else verdict


def p_text(p_value: float) -> str:
    if p_value < 0.001:
        return "<0.001"
    if p_value > 0.99:
        return ">0.99"
    return f"{p_value:.{3 if p_value < 0.1 else 2}f}"


def p_words(p_value: float) -> str:
    text = p_text(p_value)
    return f"p {text[0]} {text[1:]}" if text[0] in "<>" else f"p = {text}"


def p_cell(p_value: float | None) -> cells.Cell | None:
    return None if p_value is None else cells.shown(p_text(p_value), p_value)
