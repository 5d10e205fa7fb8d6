"""`[model.hier-pop]` and `[model.hier]`."""

from pydantic import Field, FiniteFloat

from fedgrove_shared.schema import Schema


class Settings(Schema):
    smoothing: FiniteFloat = Field(default=1.0, ge=0, le=100)
    """λ, which is added to each predictive value. The paper has 1."""
    coupling: FiniteFloat = Field(default=0.2, ge=0.01, le=1000)
    """β, which holds each node to its parent. The paper has 0.2."""
    prior_weight: FiniteFloat = Field(default=1.0, ge=0.01, le=1000)
    """α, which holds the root and the groups to their priors."""
    borrowed_records: FiniteFloat = Field(default=10.0, ge=0, le=1e6)
    """Each predictive value starts from this many records at its parent's value, moved by the
    difference in prevalence. The paper has 0."""
    absences: bool = True
    """Give a binary feature's "no" an indicator too, so that its "yes" can lower the risk. The
    paper does not."""
    borrowed_labels: FiniteFloat = Field(default=300.0, ge=0, le=1e6)
    """A subgroup's own fit at a site is averaged with the shared score, which counts as so many
    labels. The paper has 0."""
