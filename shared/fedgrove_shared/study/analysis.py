"""An `[[analysis]]` of the study file: one regression of a protocol, and what is read from it."""

from typing import Literal

from pydantic import Field

from fedgrove_shared.schema import Schema


class Analysis(Schema):
    """One analysis of the protocol that `analyse` runs."""

    name: str = Field(min_length=1, max_length=80)
    """What the results and the terms of approval call it."""
    formula: str
    """An outcome and its terms, such as `dead ~ aspirin * sex + spline(age, 4)`. The outcome's type
    chooses the model."""
    effect: str | None = None
    """A yes-or-no or category in the formula, whose levels are compared as the arms of a trial."""
    where: str | None = None
    """An expression over features and outcomes that a row must make true. A blank is not true."""
    missing: Literal["complete", "indicator", "impute"] = "complete"
    """A row with a blank feature is left out, or has a term for its blank, or is completed by
    multiple imputation, which needs exact sums. A row without the outcome is always left out."""
    site_intercepts: bool = True
    """Give each site an intercept of its own. In Cox's model each site is always a stratum."""
    ties: Literal["auto", "efron"] = "auto"
    """As under `[model.cox]`."""
