"""The `[model.logistic]`, `[model.linear]`, `[model.poisson]` and `[model.cox]` tables."""

from typing import Literal

from pydantic import Field, FiniteFloat, ValidationInfo, field_validator

from fedgrove_shared.schema import Schema, added_key
from fedgrove_shared.spelling import level_codebook, suggestion
from fedgrove_shared.variables import CodeText, Number


class CommonSettings(Schema):
    reference: dict[str, CodeText] = Field(default_factory=dict)
    """By feature, the level with which its others are compared. Otherwise that is the commonest
    level, or "no"."""
    ridge: FiniteFloat | None = Field(default=None, ge=0)
    """A penalty on the weights of standardised columns."""

    @field_validator("reference")
    @classmethod
    def _names_levels(cls, reference: dict[str, str], info: ValidationInfo) -> dict[str, str]:
        """The context is the study."""
        if info.context is None:
            return reference
        for name, code in reference.items():
            if name not in (features := info.context.features):
                raise ValueError(f"{name!r} is not a feature{suggestion(name, features)}")
            if isinstance(feature := features[name], Number):
                raise ValueError(f"{name!r} is a number, so it has no levels")
            if level_codebook(feature.levels).get(code) is None:
                raise ValueError(f"for {name!r}, choose one of {', '.join(feature.levels)}")
        return reference


class CoxSettings(CommonSettings):
    """Its sites are always strata: a risk set that spans sites is no sum over them."""

    ties: Literal["auto", "efron"] = added_key("auto")
    """With exact sums, "auto" takes Efron's rule unless many events are tied, and then the exact
    partial likelihood. "efron" always takes Efron's, as R's `coxph` does."""


class Settings(CommonSettings):
    site_intercepts: bool = True
    """Give each site an intercept of its own, which never leaves it. With one intercept for all,
    differences between sites can confound the coefficients."""
