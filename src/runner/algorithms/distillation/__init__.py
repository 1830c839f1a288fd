"""Trains the student to give a teacher's logits and hidden states."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, Any

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from runner.config import Config, Settings
from runner.core import digests
from runner.core.errors import UserError
from runner.plugins import Algorithm, Preview

if TYPE_CHECKING:
    from runner.training.hooks import Hooks, Source


class DistillationSettings(Settings):
    # Each is a hub id or a folder. None: the baseline.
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


class Distillation(Algorithm):
    Settings = DistillationSettings
    settings: DistillationSettings
    trains = True
    uses_unlabelled_rows = True
    paths = ("teacher", "student")
    _teacher: Source | None = None

    def check(self, config: Config) -> None:
        for role in self.paths:
            if getattr(self.settings, f"{role}_revision") and not getattr(self.settings, role):
                raise UserError(f"{role}_revision belongs to a hub id. Set algorithm.{role} too.")

    def student(self) -> tuple[str, str | None] | None:
        settings = self.settings
        return (settings.student, settings.student_revision) if settings.student else None

    def inspect(self, preview: Preview) -> None:
        from runner.training.hooks import Source

        settings = self.settings
        if not settings.teacher:
            return
        checkpoint = preview.open_checkpoint(
            "algorithm.teacher", settings.teacher, settings.teacher_revision
        )
        task = preview.task.for_checkpoint(checkpoint)
        if task.needs_new_head:
            theirs = list((checkpoint.config.get("id2label") or {}).values())
            raise UserError(
                f"The teacher {settings.teacher} has no head for this job's labels "
                f"({', '.join(task.labels[:12])}). It has: {', '.join(theirs[:12]) or 'none'}. "
                "Give a classifier that was trained on the same classes."
            )
        key = digests.of_values(checkpoint.digest, task.labels, digests.of_code(task))
        self._teacher = Source(key, task, task.load_network)

    def digest(self) -> Any:
        return self._teacher.key if self._teacher else None

    def hooks(self) -> Hooks:
        from runner.algorithms.distillation.distiller import Distiller

        return Distiller(self.settings, self._teacher)
