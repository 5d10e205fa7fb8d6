"""What the value labels of an SPSS or Stata file say about its codes."""

import re
from collections.abc import Mapping
from functools import partial

import numpy as np

from fedgrove_client.tables.cells import Column, distinct
from fedgrove_client.tables.findings import quoted
from fedgrove_client.tables.parsing.columns import Parsed
from fedgrove_client.tables.parsing.label_scores import COMPLAINT, disputed_codes
from fedgrove_client.tables.parsing.numbers import NumberRules, parse_numbers
from fedgrove_shared.spelling import TRUTH_WORDS, fold, fold_name, is_number

MISSING_CODE = re.compile(r"-[1-9]|-?(9+[5-9]|88+|77+)(\.9+)?")
"""The numbers that by custom stand for no answer."""

_NO_ANSWER = re.compile(
    r"^([?*_-]+|n/?[adkr]|unk|dk)$|\b(unknown|missing|refus\w+|declined|(do ?n.?t|not) know\w*|"
    r"not (applicable|available|recorded|done|stated|asked|answered|measured|assessed|taken)|"
    r"no (answer|response|data)|prefer not|unbekannt|keine angabe|weiss nicht|inconnue?|"
    r"ne sait pas|desconocid[oa]|no sabe|sconosciut[oa]|onbekend|okänt?d?|ukj?endt?)\b"
)
_YES = "yes ja oui sí si sì sim tak ano áno da igen kyllä jah jā taip evet ναι да так 是 はい 예"
_NO = "no nein non não nao nie ne nee nej nei nu nem ei nē hayır όχι нет ні не 否 いいえ 아니오"
_ANSWERS = {
    **dict.fromkeys(map(fold, _YES.split()), "yes"),
    **dict.fromkeys(map(fold, _NO.split()), "no"),
}
_DENIAL = re.compile(r"(no[nt]?|never|absent|negative|without|kein\w*|nicht)\b")
_DEATH = re.compile(r"\b(dead|died|death|deceased|mortality)\b")
_SURVIVAL = re.compile(r"(alive|living|surviv\w+)\b")
_NUMBERED_LABEL = re.compile(r"(-?\d+) ?[-:=)(] ?[^\W\d]")


def means_no_answer(text: str) -> bool:
    return _NO_ANSWER.search(fold(text)) is not None


def only_means_no_answer(text: str) -> bool:
    """Tell `Unknown` from `Fever of unknown origin`."""
    return _NO_ANSWER.fullmatch(fold(text)) is not None


def stated_number(label: str) -> str | None:
    """Give the number that a label such as `2` or `2 - Moderate` stands for, if it has one."""
    if is_number(fold(label)):
        return fold(label)
    numbered = _NUMBERED_LABEL.match(fold(label))
    return numbered[1] if numbered else None


def plain_answer(label: str) -> str:
    """`Ja` and `Yes, daily` are "yes", and so on. Any other label stays as it is."""
    return _ANSWERS.get(fold(label.partition(",")[0]), label)


def with_binary_codes(parsed: Parsed, name: str, labels: Mapping[str, str]) -> Parsed:
    """Check a column whose labels are not yes and no, so that 1 was read as yes and 0 as no."""
    by_truth = {TRUTH_WORDS.get(fold(code)): label for code, label in labels.items()}
    no, yes = (fold_name(by_truth.get(truth, "")) for truth in (0, 1))
    if fold_name(name) == yes or (_DENIAL.match(no) and not _DENIAL.match(yes)):
        return parsed
    survived = _DEATH.search(fold_name(name)) and _SURVIVAL.match(yes)
    if _DENIAL.match(yes) or survived or no in ("present", "positive", fold_name(name)):
        complaint = "has a label that says the opposite of its code. Map it under [codes]."
        reversed_rows = ~np.isnan(parsed.values)
        return parsed._replace(faults=[*parsed.faults, (reversed_rows, complaint)])
    read = [
        f"{quoted(by_truth[i])} as {word}" for i, word in ((1, "yes"), (0, "no")) if i in by_truth
    ]
    return parsed._replace(warning=f"its codes read {' and '.join(read)}." if read else "")


def _is_in_range(rules: NumberRules, text: str) -> bool:
    """With a change of unit, the range is not in the file's own numbers, and rules none out."""
    low, high = rules.range
    return is_number(text) and (rules.conversion is not None or low <= float(text) <= high)


def parse_labelled_numbers(column: Column, rules: NumberRules, labels: Mapping[str, str]) -> Parsed:
    """A label may only describe a value, as at the ends of a scale, or it may replace it."""
    listed = set(map(fold, rules.missing))
    kept = set(map(fold, rules.codes or ()))
    scale = disputed_codes(labels, partial(_is_in_range, rules))
    labels = {code: text for code, text in labels.items() if fold(code) not in listed | kept}
    blank = [code for code, text in labels.items() if fold(text) in listed or means_no_answer(text)]
    parsed = parse_numbers(column, rules._replace(missing=(*rules.missing, *blank)))
    if not labels:
        return parsed
    texts, positions = distinct(column)
    cells = texts.to_pylist()
    signed = any(cell.startswith("-") and cell not in labels for cell in cells)

    def is_doubtful(code: str) -> bool:
        if (number := stated_number(labels[code])) is not None:
            return number != fold(code)
        customary = MISSING_CODE.fullmatch(code) and not (signed and code.startswith("-"))
        return bool(customary) and code not in labels[code]

    doubtful = [code for code in labels if code not in blank and is_doubtful(code)]
    complaint = (
        "has a label, and so may not be the number that it seems. List it as a missing code, or "
        "give its value under [codes] in the mapping."
    )
    shifted = np.isin(cells, [code for code in scale if code in labels and code not in blank])
    if (shifted & ~np.isin(cells, doubtful)).any():
        return parsed._replace(conflict=(shifted[positions], COMPLAINT))
    # Other rows decide whether a negative code is in doubt, so it is an error wherever it lies.
    negative = np.isin(cells, [code for code in doubtful if code.startswith("-")])
    others = np.isin(cells, doubtful) & ~negative
    return parsed._replace(
        faults=[*parsed.faults, (others[positions], complaint)],
        blank_words=parsed.blank_words + int(np.isin(cells, blank)[positions].sum()),
        conflict=(negative[positions], complaint) if negative.any() else parsed.conflict,
    )
