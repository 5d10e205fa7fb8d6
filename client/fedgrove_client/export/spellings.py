"""The texts that an exported model takes for a level or a blank."""

from fedgrove_client.export.program import Source
from fedgrove_shared.spelling import BLANK_WORDS, TRUTH_WORDS, fold, is_number, level_codebook


def spellings(source: Source) -> dict[str, int | None]:
    """Each text's level, or None for a blank.

    These are the commonest of those that a table may hold. A code that is a number is there with
    and without `.0`, since a database or an engine may hold it as either type.
    """
    levels = getattr(source.variable, "levels", ())
    book = level_codebook(levels)
    blanks = {*map(fold, source.missing), *BLANK_WORDS}
    texts = [
        code.strip() for code in (*levels, *source.missing, *TRUTH_WORDS, *sorted(BLANK_WORDS))
    ]
    numbers = [fold(text) for text in texts if is_number(text)]
    texts += [*numbers, *(repr(float(number)) for number in numbers), "NaN"]
    texts += [case(text) for text in texts for case in (str.lower, str.upper, str.capitalize)]
    meanings = {text: book.get(text) for text in texts}
    return {
        text: level
        for text, level in meanings.items()
        if level is not None or (text not in book and fold(text) in blanks)
    }
