"""Doing once what every site of a simulation would do alike."""

import operator
from collections.abc import Callable
from functools import wraps
from typing import TypeVar, TypeVarTuple

Arguments = TypeVarTuple("Arguments")
T = TypeVar("T")


def reusing_last(function: Callable[[*Arguments], T]) -> Callable[[*Arguments], T]:
    """Give the last result again for the very same objects, which must never change.

    `functools.lru_cache` would hash them, and a value that holds arrays has no hash.
    """
    last: tuple[tuple[*Arguments], T] | None = None

    @wraps(function)
    def reusing(*arguments: *Arguments) -> T:
        nonlocal last
        entry = last
        if entry is None or not all(map(operator.is_, entry[0], arguments)):
            entry = (arguments, function(*arguments))
            last = entry
        return entry[1]

    return reusing
