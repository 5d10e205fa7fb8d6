"""Lengths of time as people write them: 90s, 30m, 12h or 3d."""

import re

from fedgrove_shared.errors import UserError

_SECONDS = {"day": 86400, "hour": 3600, "minute": 60, "second": 1}


def parse_duration(text: str) -> float:
    """Return the length of time in seconds."""
    match = re.fullmatch(r"([0-9]{1,4}(?:\.[0-9]+)?) *([dhms])", text.strip())
    if not match or not float(match[1]):
        raise UserError(f"{text!r} is not a length of time, such as 90s, 30m, 12h or 3d.")
    return float(match[1]) * next(size for unit, size in _SECONDS.items() if unit[0] == match[2])


def duration_text(seconds: float) -> str:
    unit = next((unit for unit, size in _SECONDS.items() if seconds % size == 0), "second")
    count = seconds / _SECONDS[unit]
    return f"{count:g} {unit}{'' if count == 1 else 's'}"
