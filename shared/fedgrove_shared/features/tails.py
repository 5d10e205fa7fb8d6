"""How heavy the tail of each task's labels is."""

from fedgrove_shared.arrays import Floats
from fedgrove_shared.estimation.shrinkage import ROUNDING
from fedgrove_shared.features.description import Description


def label_kurtoses(description: Description) -> Floats:
    """Return each task's E[r⁴] ÷ E[r²]², where r is a label's distance from the mean.

    For a yes or no with prevalence p this is 1 ÷ (p(1 − p)) − 3. Any other label has a histogram.
    """
    prevalence = description.prevalence
    kurtoses = 1 / (prevalence * (1 - prevalence)) - 3
    for position, histogram in description.numbers.items():
        squares = (histogram.points - histogram.shares @ histogram.points) ** 2 + ROUNDING
        kurtoses[position] = histogram.shares @ squares**2 / (histogram.shares @ squares) ** 2
    return kurtoses
