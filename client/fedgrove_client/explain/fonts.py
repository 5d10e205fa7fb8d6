"""Fonts for a study's own words, in any script that this machine can draw."""

import logging
from functools import cache
from importlib.metadata import distribution

# By its path, since importing Matplotlib takes as long as drawing every plot.
DEFAULT = str(
    distribution("matplotlib").locate_file("matplotlib/mpl-data/fonts/ttf/DejaVuSans.ttf")
)
COMMON = frozenset([*map(chr, range(0x250)), *"−≥→…"])
"""Latin letters and the plots' own signs, which it is known to have."""


@cache
def font_for(letter: str) -> str | None:
    """The file of the first font that has it."""
    if letter in COMMON or not letter.isprintable():
        return DEFAULT
    from matplotlib import font_manager

    fonts = sorted(font_manager.fontManager.ttflist, key=lambda own: (own.weight != 400, own.name))
    # Last Resort has every letter, but draws each as a box.
    plain = (own.fname for own in fonts if own.style == "normal" and "Last Resort" not in own.name)
    having = (
        own for own in (DEFAULT, *plain) if font_manager.get_font(own).get_char_index(ord(letter))
    )
    return next(having, None)


def warn_of_missing(text: str) -> None:
    if missing := sorted(letter for letter in set(text) if not font_for(letter)):
        from matplotlib import get_cachedir

        logging.getLogger("fedgrove").warning(
            "No installed font has %s, so the plots show boxes there. Give the variable a `label` "
            "in other letters, or install a font and delete the list of fonts in %s.",
            " ".join(missing[:5]),
            get_cachedir(),
        )
