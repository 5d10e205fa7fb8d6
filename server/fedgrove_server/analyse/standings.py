"""What a reader is told of each status that a regression gives."""

from collections.abc import Iterable

from fedgrove_server.explore.support import Standing
from fedgrove_shared.methods.regression.coefficients import Status

_STANDINGS = {
    Status.ESTIMATED: Standing.SOUND,
    Status.SEPARATED: Standing.SEPARATED,
    Status.ENTANGLED: Standing.SEPARATED,
    Status.UNSURE: Standing.UNSURE,
    Status.ALIASED: Standing.INESTIMABLE,
    Status.COLLINEAR: Standing.INESTIMABLE,
    Status.TOO_NOISY: Standing.TOO_NOISY,
    Status.TOO_FEW: Standing.TOO_FEW,
}


def standings_of(statuses: Iterable[int]) -> list[Standing]:
    return [_STANDINGS[Status(status)] for status in statuses]
