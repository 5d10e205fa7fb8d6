"""The types of outcome. Adding one takes a `Family` and a place in `Outcome`."""

from typing import Annotated

from pydantic import Field

from fedgrove_shared.outcomes.binary import BinaryOutcome
from fedgrove_shared.outcomes.count import CountOutcome
from fedgrove_shared.outcomes.number import NumberOutcome
from fedgrove_shared.outcomes.ordinal import OrdinalOutcome
from fedgrove_shared.outcomes.survival import SurvivalOutcome

Outcome = Annotated[
    BinaryOutcome | OrdinalOutcome | NumberOutcome | CountOutcome | SurvivalOutcome,
    Field(discriminator="type"),
]
