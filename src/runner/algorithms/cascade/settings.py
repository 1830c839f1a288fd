"""The settings of `cascade`."""

from typing import Annotated, Literal

from pydantic import Field, PositiveInt

from runner.config import Config, Fraction
from runner.lookup.algorithm import LookupSettings

USUAL_BUDGET = 0.01


class CascadeSettings(LookupSettings):
    first_stage: str | None = None  # the folder of an earlier job. None: a look-up student
    max_drop: Fraction | None = None  # None: the gate's limit, or else 0.01
    confidence: Annotated[float, Field(gt=0.5, lt=1)] = 0.9  # that the loss is within the budget
    threshold_rows: PositiveInt = 3000  # at most. No more than 30% of the rows are set aside
    unfamiliar_share: Fraction = 0.005  # of ordinary rows go on for their odd tokens
    # Without labels and with a tight budget, quantization gives way to int8 weights alone.
    float_activations: Literal["auto", False] = "auto"


def drop_limits(config: Config, settings: CascadeSettings) -> dict[str, float]:
    """Returns the budget, as a limit on `quality_drop`, on `accuracy_drop` or on both."""
    if settings.max_drop is not None:
        return {"quality_drop": settings.max_drop}
    return config.gate.drop_limits or {"quality_drop": USUAL_BUDGET}
