"""Trains the student to give a teacher's logits and hidden states."""

from typing import TYPE_CHECKING, Any

from runner.algorithms.distillation.settings import DistillationSettings
from runner.config import Config
from runner.core import digests
from runner.core.errors import UserError
from runner.plugins import Algorithm, Example, Preview, TaskModel
from runner.records.result import Result

if TYPE_CHECKING:
    from runner.training.hooks import Hooks


class Distillation(Algorithm):
    Settings = DistillationSettings
    settings: DistillationSettings
    trains = True
    can_continue = True
    uses_unlabelled_rows = True
    paths = ("teacher", "student")
    advice_precedence = 4
    _teacher: Any = None  # a `Source`, unless the teacher is the baseline
    _learns_targets = False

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
        self._learns_targets = preview.task.target_source is not None
        if not settings.teacher:
            return
        if self._learns_targets:
            raise UserError("In this task only model.id can teach. Unset algorithm.teacher.")
        name, revision = settings.teacher, settings.teacher_revision
        checkpoint = preview.open_checkpoint("algorithm.teacher", name, revision)
        task, teacher = preview.task, preview.task.open_model(checkpoint)
        if teacher.needs_new_head:
            theirs = list((checkpoint.config.get("id2label") or {}).values())
            raise UserError(
                f"The teacher {settings.teacher} has no head for this job's labels "
                f"({', '.join(task.labels[:12])}). It has: {', '.join(theirs[:12]) or 'none'}. "
                "Give a model that was trained on the same labels."
            )
        key = digests.of_values(checkpoint.digest, task.labels, digests.of_code(task))
        self._teacher = Source(key, teacher, teacher.load_network)

    def further_rows(self, task_model: TaskModel) -> list[Example]:
        return task_model.transfer_examples(self.settings.spans_per_row)

    def digest(self) -> Any:
        return self._teacher.key if self._teacher else None

    def advice(self, result: Result, config: Config, budget: float) -> str | None:
        if not result.facts.student:
            return None
        return (
            "give the student more text with data.unlabelled=FILE, or compress the model itself "
            "with algorithm=refit_distil_int8."
        )

    def hooks(self) -> "Hooks":
        from runner.algorithms.distillation.distiller import Distiller
        from runner.algorithms.distillation.target_learner import TargetLearner

        if self._learns_targets:
            return TargetLearner(self.settings)
        return Distiller(self.settings, self._teacher)
