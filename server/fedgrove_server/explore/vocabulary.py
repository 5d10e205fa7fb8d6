"""A formula's variables, their levels and the comparisons of those, in the study's own words."""

from fedgrove_server.explore.support import word_for
from fedgrove_shared.reporting import titles
from fedgrove_shared.study.definition import Study
from fedgrove_shared.study.formula import Term
from fedgrove_shared.variables import Binary


def title(study: Study, name: str) -> str:
    """Return the title of a feature, an outcome or a place."""
    return titles.title_of(study, word_for(name))


def phrase(study: Study, name: str) -> str:
    """Return the title as the middle of a sentence has it."""
    return titles.title_in_sentence(study, word_for(name))


def term_title(study: Study, term: Term) -> str:
    """Return a term for a table, such as "Sex × Age"."""
    return " × ".join(title(study, factor.name) for factor in term)


def versus(study: Study, name: str, level: str, reference: str) -> str:
    """Return a comparison of two levels for a table, such as "drowsy vs alert"."""
    level_words = titles.level_title(study, name, level)
    return f"{level_words} vs {titles.level_title(study, name, reference)}"


def level_phrase(study: Study, name: str, level: str, reference: str | None = None) -> str:
    """Return whom a sentence's figure is for: "for drowsy versus alert", or "with diabetes"."""
    if _is_yes_or_no(study, name):
        having = f"{'with' if level == 'yes' else 'without'} {phrase(study, name)}"
        return having if reference is None else f"{having} versus without"
    words = f"for {titles.level_title(study, name, level)}"
    if reference is None:
        return words
    return f"{words} versus {titles.level_title(study, name, reference)}"


def according_to(study: Study, name: str) -> str:
    """Return the words that name the variable of some `level_phrase`s, if those do not."""
    return "" if _is_yes_or_no(study, name) else f" according to {phrase(study, name)}"


def capitalised(words: str) -> str:
    return words[:1].upper() + words[1:]


def _is_yes_or_no(study: Study, name: str) -> bool:
    feature = study.features.get(name)
    return isinstance(feature, Binary) and feature.level_words == feature.levels
