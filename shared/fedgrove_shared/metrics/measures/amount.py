"""What the measures of a number and of a count share.

Each person adds a few terms, and every figure is a function of their totals. The totals of the
terms' products give the sampling variance, with no assumption about the errors. For the calibration
curve, sizes, errors and squared errors are also summed at each knot. Exact sums also count the
people there whose outcome is not 0, so that no figure is shown that rests on a few of them.

Each sum is multiplied by a gain. The gains share a person's bound by how much each sum needs
precision, so that someone at the error limit whose prediction is ordinary has a length of about 1.
"""

from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from fedgrove_shared.arrays import Floats
from fedgrove_shared.estimation.likelihoods import Likelihood
from fedgrove_shared.estimation.tally import Tally
from fedgrove_shared.metrics.bins import Bins
from fedgrove_shared.metrics.discrimination import gini_concordance
from fedgrove_shared.metrics.linearised import Linearised, Ratio, Totals
from fedgrove_shared.metrics.measures.classification import YesOrNo
from fedgrove_shared.metrics.measures.measure import (
    Measure,
    Predicted,
    as_rows,
    at_knots,
    dense,
    joined,
)
from fedgrove_shared.metrics.samples import Amounts, Points, Sample
from fedgrove_shared.privacy.rowwise import row_dots

PRODUCT_GAIN = 0.6
KNOT_GAINS = np.array([0.15, 0.35, 0.15])
"""These are for the size, the error and its square."""
LONGEST_EXACT = 1e3
"""In the products, a row's terms are cut to this length with exact sums, which could otherwise
overflow, and to 1 with noise."""
TAIL_INDEX = 3
"""Beyond the limit, the share of errors above x is taken to fall no slower than x to minus this
power. It is the heaviest whole-numbered Pareto tail that has a variance."""


@dataclass(frozen=True)
class Amount(Measure):
    likelihood: ClassVar[Likelihood]
    is_risk: ClassVar[bool] = False
    is_yes_or_no: ClassVar[bool] = False

    @property
    def noise_factor(self) -> float:
        return float(1 / KNOT_GAINS[0])

    def sizes(self, values: Floats) -> Floats:
        """Return each row's exposure. The model expects size × mean(score) of the outcome."""
        return np.ones(len(values))

    @abstractmethod
    def terms(self, rows: Predicted, errors: Floats, middle: float) -> dict[str, Floats]:
        """Return what each row adds to each total, by name. `middle` is a typical score."""

    @abstractmethod
    def units(self, bins: Bins) -> dict[str, float]:
        """Return what each of the `terms` is divided by in a tally: its size, over its gain."""

    @abstractmethod
    def sample(self, totals: dict[str, Linearised], rows: Points, middle: float) -> Amounts: ...

    def error_limit(self, seen: float, deviation: float, people: float, noise: float) -> float:
        """Return the errors' limit, from their standard deviation and how far they were seen.

        Noise hid any tail beyond that, so the limit is half as far again. Three standard deviations
        are always kept, which hold 99.5% of the squares of normal errors. `noise` is the standard
        deviation in a sum over these people.
        """
        return max(1.5 * seen, 3 * deviation)

    def errors(self, rows: Predicted) -> Floats:
        """Return each row's outcome less what the model expects, or 0 if it is not judged."""
        expected = self.sizes(rows.values) * self.likelihood.mean(rows.scores)
        return np.where(rows.weights > 0, rows.values[:, 0] - expected, 0)

    def size(self, bins: Bins) -> int:
        terms = len(self.units(bins))
        return terms + terms * (terms + 1) // 2 + len(_knot_units(bins)) * bins.knots

    def tally(self, rows: Predicted, bins: Bins) -> Tally:
        errors = self.errors(rows)
        if not bins.is_exact:
            errors = errors.clip(-bins.error_limit, bins.error_limit)
        terms = self.terms(rows, errors, bins.middle)
        scaled = np.column_stack([terms[name] / unit for name, unit in self.units(bins).items()])
        scaled = np.nan_to_num(scaled)
        longest = LONGEST_EXACT if bins.is_exact else 1
        cut = scaled / np.maximum(np.sqrt(row_dots(scaled, scaled)) / longest, 1)[:, None]
        first, second = np.triu_indices(scaled.shape[1])
        overall = np.hstack([scaled, PRODUCT_GAIN * cut[:, first] * cut[:, second]])
        knot_terms = [self.sizes(rows.values), errors, errors**2]
        if bins.is_exact:
            knot_terms.append(_nonzero(rows))
        by_knot = np.column_stack(knot_terms) / _knot_units(bins)
        return joined(dense(overall * rows.weights[:, None]), at_knots(*dense(by_knot), rows, bins))

    def from_rows(self, rows: Predicted) -> Amounts:
        rows = rows.judged
        design = rows.design
        middle = float(rows.scores.mean()) if len(rows.scores) else 0.0
        terms = self.terms(rows, self.errors(rows), middle)
        points = Points(
            design=design,
            likelihood=self.likelihood,
            scores=rows.scores,
            outcomes=rows.values[:, 0],
            sizes=self.sizes(rows.values),
            nonzero=_nonzero(rows),
            strata=rows.folds,
        )
        totals = {name: design.total(term) for name, term in terms.items()}
        return self.sample(totals, points, middle)

    def from_sums(self, sums: Floats, noise: float, bins: Bins, nuisance: Floats) -> Amounts:
        names = self.units(bins)
        units = np.array([*names.values()])
        upper = np.triu_indices(len(units))
        scaled, triangle, by_knot = np.split(sums, np.cumsum([len(units), len(upper[0])]))
        products = np.zeros((len(units), len(units)))
        products[upper] = products.T[upper] = triangle / PRODUCT_GAIN
        # A variance that noise has lowered costs more coverage than a raised one gains. So each is
        # raised by about half a standard deviation of its noise.
        products += np.eye(len(units)) * noise**0.5 / PRODUCT_GAIN / 2
        design = Totals(scaled * units, products * np.outer(units, units), noise * units**2)
        totals = dict(zip(names, map(design.total, np.eye(len(units))), strict=True))
        points = self._points(by_knot.reshape(-1, bins.knots), noise, bins)
        return self.sample(totals, points, bins.middle)

    def concordance(self, sample: Sample) -> Ratio:
        """Return Gini's, since most of what is at stake in a skewed outcome lies in a few pairs."""
        return gini_concordance(sample.points)

    @property
    def as_question(self) -> YesOrNo:
        title = f"{self.title}, above the mean prediction"
        return YesOrNo(self.name, self.outcome, title, self.columns)

    def answered(self, rows: Predicted, middle: float) -> Predicted:
        typical = self.sizes(rows.values) * self.likelihood.mean(np.array(middle))
        return rows._replace(values=(rows.values[:, :1] > typical[:, None]).astype(float))

    def _points(self, by_knot: Floats, noise: float, bins: Bins) -> Points:
        """Each score gets two rows. One has its size and is predicted rightly, and one its error.

        Given the predictions, only the second varies from sample to sample. With exact sums, a
        third row counts the people whose outcome is not 0.
        """
        units = _knot_units(bins)
        as_weights = [0, 1, 3] if bins.is_exact else [0, 1]
        mixing = np.diag(units[as_weights])
        design, (kinds, places) = as_rows(by_knot[as_weights], noise, bins, mixing)
        squares = bins.to_rows(by_knot[2] * units[2])[places]
        is_size = kinds == 0
        is_error = kinds == 1
        scores = bins.scores[places]
        return Points(
            design=replace(design, variances=np.where(is_error, squares, 0)),
            likelihood=self.likelihood,
            scores=scores,
            outcomes=np.select([is_size, is_error], [self.likelihood.mean(scores), 1.0]),
            sizes=np.where(is_size, 1.0, 0.0),
            nonzero=np.where(is_size | is_error, 0.0, 1.0) if bins.is_exact else None,
            knots=bins.knots,
        )


def _nonzero(rows: Predicted) -> Floats:
    """Return 1 for each row whose outcome is known and is not 0."""
    return np.where(np.abs(rows.values[:, 0]) > 0, 1.0, 0.0)


def _knot_units(bins: Bins) -> Floats:
    limit = bins.error_limit
    units: Floats = np.array([bins.exposure, limit, limit * limit]) / KNOT_GAINS
    return np.append(units, 1 / KNOT_GAINS[0]) if bins.is_exact else units
