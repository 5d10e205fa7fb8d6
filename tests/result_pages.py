"""What must hold of any page of `explore` or `analyse`, read as its reader would read it."""

import html
import re

import pandas as pd

from explored_people import every_outcome

NUMBER = r"−?[\d,.]*\d(?:e[+−]\d+)?"
STATED = re.compile(rf"({NUMBER})(?:%| [a-zA-Z ]+)? \(95% CI ({NUMBER}) to ({NUMBER})")
WORDS = {
    "age": {"label": "Age", "unit": "years"},
    "treated": {"label": "Physiotherapy"},
    "stage": {"label": "Spread", "labels": {"I": "local", "II": "<b>nodal", "III": "distant"}},
    "ill": {"label": "Recovery", "good": True},
    "grade": {"label": "Pain", "labels": {0: "none", 1: "mild", 2: "marked", 3: "severe"}},
    "score": {"label": "Weight gain", "unit": "kg"},
    "visits": {"label": "Clinic use", "unit": "calls"},
    "death": {"label": "Mortality", "unit": "months"},
    "relapse": {"label": "Recurrence", "unit": "months"},
}
CODES = r"\b(treated|stage|ill|grade|score|visits|death|relapse|I{2,3})\b"
UNITS = {
    "ill": ["Chance (%)", "Difference in chance (percentage points)", "Ratio of chances"],
    "grade": ["Pain ≥ marked", "Common odds ratio", "towards “severe”"],
    "score": ["Mean (kg)", "Mean difference (kg)", " kg (95% CI"],
    "visits": ["Rate difference (calls per year)", "Rate ratio"],
    "death": ["| 5 months |", "Hazard ratio", "risk of mortality"],
    "relapse": ["| 5 months |", "Cause-specific hazard ratio"],
}


def worded(**more):
    fields = every_outcome().model_dump()
    tables = {
        table: {name: entry | WORDS[name] for name, entry in fields[table].items()}
        for table in ("features", "outcomes")
    }
    return every_outcome(**tables | more)


def require_words(text, outcome):
    for words in ["per 10 years", "60 years and over", "<b>nodal vs local", *UNITS[outcome]]:
        assert words in text
    assert not re.findall(CODES, text)
    assert ("risk" in text.lower()) == (outcome in ("grade", "death", "relapse"))


def plain(markup):
    without_drawings = re.sub(r"(?s)<(style|svg)\b.*?</\1>", "", markup)
    spaced = re.sub(r"<t[dhr]\b[^>]*>", " | ", without_drawings)
    return " ".join(html.unescape(re.sub(r"<[^>]*>", "", spaced)).split())


def page_text(folder):
    return plain((folder / "report.html").read_text(encoding="utf-8"))


def sections(folder):
    """Each section's text, by its anchor."""
    page = (folder / "report.html").read_text(encoding="utf-8")
    _, *parts = re.split(r'<h2 id="([\w-]+)">', page)
    return dict(zip(parts[::2], map(plain, parts[1::2]), strict=True))


def value(text):
    return float(text.replace("−", "-").replace(",", ""))


def require_sentences_agree(sentences, tables):
    """Each figure in the sentences is a cell of the tables, and its decimals do not vary."""
    stated = STATED.findall(sentences)
    assert len(stated) == sentences.count("(95% CI")
    for middle, low, high in stated:
        assert f"| {middle} ({low} to {high})" in tables
        assert value(low) <= value(middle) <= value(high)
        assert len({len(end.partition(".")[2]) for end in (middle, low, high)}) == 1
    return len(stated)


def require_a_sound_protocol(folder):
    """An `analyse` report agrees with itself, and no part of it exceeds its total."""
    texts = sections(folder)
    everyone = value(re.search(r"The sites hold (?:about )?([\d,]+)", texts["participants"])[1])
    analyses = pd.read_csv(folder / "analyses.csv").analysis
    every_table = " ".join(text for anchor, text in texts.items() if anchor != "findings")
    assert require_sentences_agree(texts["findings"], every_table)
    for number, name in enumerate(analyses, start=1):
        text = texts[f"analysis-{number}"]
        require_sentences_agree(text, text)
        counts = re.search(
            r"included about ([\d,]+)( \(±[\d,]+\))?(?: of (?:the|about) ([\d,]+))?[a-z ]+"
            r"(?:, about ([\d,]+) of them)?",
            text,
        )
        analysed, eligible, events = (value(count or "0") for count in counts.group(1, 3, 4))
        assert events <= analysed <= (eligible or analysed) <= everyone
        cell = re.sub(r"[()]", "", counts[1] + (counts[2] or ""))
        assert re.search(rf"\| {name} \| [\d,]+ \| {cell} \|", texts["participants"])
