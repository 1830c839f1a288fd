"""The settings of distillation."""

from typing import Annotated

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
)

from runner.plugins import Settings


class DistillationSettings(Settings):
    # Each is a hub id or a folder. None: the baseline. A student may be `auto`.
    teacher: str | None = None
    teacher_revision: str | None = None
    student: str | None = None
    student_revision: str | None = None
    alpha: Annotated[float, Field(ge=0, le=1)] = 0.9  # the teacher's share; labels get the rest
    task_weight: NonNegativeFloat | None = None  # of the labels' loss. None: 1 - alpha
    temperature: PositiveFloat = 2
    hidden_weight: NonNegativeFloat = 5  # 0: match logits alone
    hidden_layers: PositiveInt = 4  # evenly spaced, ending with the last
    spans_per_row: NonNegativeInt = 2  # extra rows that only the teacher labels
    max_stored_gb: NonNegativeFloat = 8  # past this the teacher runs in every step instead
