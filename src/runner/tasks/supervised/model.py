"""An encoder with a head for a task's labels."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

from runner.checkpoints.vision.description import Description
from runner.plugins import Checkpoint, TaskModel
from runner.runtime.predictor import Predictor, PredictorOptions

if TYPE_CHECKING:
    from runner.tasks.supervised.task import Supervised


@dataclass(frozen=True)
class Head:
    """The head that a checkpoint has for a task, or gets for it."""

    outputs: list[str]  # their names
    is_new: bool
    order: list[int] | None = None  # output n is the checkpoint's output `order[n]`
    is_one_logit: bool = False  # for two classes


class SupervisedModel(TaskModel):
    task: "Supervised"
    predictor_class: ClassVar[type[Predictor] | None] = None  # None: the task's

    def __init__(self, task: "Supervised", checkpoint: Checkpoint, head: Head) -> None:
        # A torch network gets the task's order of classes as it is loaded, and a graph cannot.
        order = head.order if checkpoint.ir_folder else None
        options = PredictorOptions.of(task.config, labels=task.labels, output_order=order)
        predictor_class = self.predictor_class or task.predictor_class
        super().__init__(task, checkpoint, predictor_class(checkpoint, options))
        self.needs_new_head = head.is_new
        self._head = head

    def config_changes(self) -> dict[str, Any]:
        """Returns what to set in the checkpoint's config before its weights are loaded."""
        if self._head.is_one_logit:  # transformers applies a sigmoid where there is no problem type
            return {"problem_type": None, "class_names": self.task.labels}
        return {"problem_type": self.task.problem_type}

    def load_network(self) -> Any:
        from runner.checkpoints import classifier
        from runner.checkpoints.vision import classifier as vision

        checkpoint, head = self.checkpoint, self._head
        if checkpoint.state_dict:
            description = Description.from_json(checkpoint.config)
            return vision.load_classifier(
                description,
                checkpoint.state_dict,
                head.outputs,
                new_head=head.is_new,
                head_order=head.order,
            )
        return classifier.load_classifier(
            checkpoint,
            self.task.auto_class,
            head.outputs,
            self.config_changes(),
            new_head=head.is_new,
            head_order=head.order,
        )
