"""The interface of a task: its rows, their labels, the loss and the metrics."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, Protocol, cast

from runner.config import Config
from runner.core.errors import UserError, suggest
from runner.core.events import Reporter
from runner.plugins.backend import Array, Tensor
from runner.plugins.checkpoint import Checkpoint
from runner.plugins.comparison import Comparison
from runner.plugins.example import UNLABELLED, Example
from runner.plugins.pace import Pace
from runner.plugins.quality import Metric
from runner.plugins.task_model import TaskModel
from runner.plugins.wording import Wording
from runner.records.result import Metrics
from runner.records.search import Route

if TYPE_CHECKING:
    from runner.runtime.predictor import Predictor
    from runner.training.hooks import Training

# Margins are softened, since a model is so sure of its training rows that few would count.
MARGIN_TEMPERATURE = 4
_FOR_RETRIEVAL = (
    "data.corpus, data.queries and data.qrels are for embedders and rerankers. Leave them unset."
)
_FOR_ZERO_SHOT = (
    "data.classes and data.hypothesis are for an NLI model, with "
    "model.task=zero_shot_classification. Leave them unset."
)
# The keys that only a task with them in its `extra_keys` takes, and what the others answer.
REFUSALS = {
    "data.unlabelled": (
        "data.unlabelled is for text classifiers, regressors and taggers. For this task, add the "
        "rows to the training split of data.path."
    ),
    "data.corpus": _FOR_RETRIEVAL,
    "data.queries": _FOR_RETRIEVAL,
    "data.qrels": _FOR_RETRIEVAL,
    "gate.min_similarity": "gate.min_similarity is for language models. Use gate.max_quality_drop.",
    "gate.min_top10_overlap": (
        "gate.min_top10_overlap is for embedders and rerankers. Use gate.max_quality_drop."
    ),
    "evaluation.tasks": "evaluation.tasks is for causal language models. Leave it unset.",
    "data.language": "data.language is for speech recognition. Leave it unset.",
    "data.classes": _FOR_ZERO_SHOT,
    "data.hypothesis": _FOR_ZERO_SHOT,
}


STUDENT_SETTINGS = ("train.learning_rate=3e-4",)
# At one speed, a student that was pretrained with 6 blocks loses less than one cut down from 12.
USUAL_ROUTES = (
    Route(
        student=True, is_shallow=True, blocks=6, starts_untrained=False, settings=STUDENT_SETTINGS
    ),
    Route(student=True, starts_untrained=False, settings=STUDENT_SETTINGS),
    Route(),
)


@dataclass(frozen=True)
class Recipes:
    """The ways to compress that suit a task, and how they are tuned for it."""

    # A search takes the first of these that suits the model and keeps the budget.
    routes: tuple[Route, ...] = USUAL_ROUTES
    search: tuple[str, ...] = ()  # options of `algorithm` that a search tries in their place
    needs_teacher: bool = False  # the task has no loss, so any training is distillation
    # Registered algorithms that do not train, to run in the places of listed ones that do.
    algorithm_overrides: Mapping[str, str] = field(default_factory=dict)
    label_weight: float = 1  # multiplies the labels' share of distillation's loss
    usual_length: int | None = None  # epochs=auto takes fewer steps on longer rows
    calibration_samples: int = 300  # what calibration.samples=auto means


@dataclass(frozen=True)
class Scoring:
    """How a task's models are scored and gated."""

    default_gate: str = "gate.max_quality_drop=0.01"  # the overrides for a search that has none
    fewest_gate_rows: int = 20
    further_drops: tuple[str, ...] = ()  # the metrics that gate.max_quality_drop limits too
    tuning_rows: int = 2000  # what tuning.rows=auto means
    has_tuning_rows: bool = True  # False: a search tries `Recipes.search`, each against the gate
    tunes_on_training_rows: bool = True  # False: its models have `tuning_examples` of their own
    has_exact_baseline: bool = False  # the baseline is scored in f32 on any CPU


@dataclass(frozen=True)
class Targets:
    """What a student learns, where that is not simply the baseline's outputs."""

    logits: Array  # for each of `Training.examples`
    metrics: Metrics  # on how they were made


class TargetSource(Protocol):
    def targets(self, training: "Training") -> Targets:
        """Called by distillation before the first step."""

    def seconds(self, baseline: Pace, student: Pace) -> float:
        """Estimates the time of `targets`, for a dry run."""


class Task(ABC):
    """A job's rows and labels, and what makes a prediction for them good.

    A job has one task, and a `TaskModel` for each checkpoint. `logits` below are what a
    predictor's `read_outputs` gives. docs/plugins.md has an example.
    """

    predictor_class: ClassVar[type["Predictor"]]
    comparison_class: ClassVar[type[Comparison]] = Comparison
    # Of the tasks that recognise a checkpoint, the highest goes first. If the data is for another,
    # it raises OtherTaskError.
    precedence: ClassVar[int] = 0
    extra_keys: ClassVar[tuple[str, ...]] = ()  # those of `REFUSALS` that it takes
    stage_overrides: ClassVar[Mapping[str, str]] = {}  # registered stages to run in others' places
    wording: ClassVar[Wording] = Wording()

    # An instance may narrow these to what suits its data.
    quality_metrics: tuple[Metric, ...] = (Metric("accuracy"),)  # the first is the default quality
    # The quality without labels. It gets the baseline's predictions in their place.
    likeness_metric: Metric = Metric("agreement")
    recipes: Recipes = Recipes()
    scoring: Scoring = Scoring()
    unit_name: str = "rows"  # what `unit_labels` counts, in the plural
    labels: Sequence[str] = ()  # the names of the classes, in the order of the outputs
    output_scale: float = 1  # the typical spread of an output, for fitting a new head
    target_source: TargetSource | None = None  # None: a student learns the baseline's outputs

    @classmethod
    @abstractmethod
    def recognises(cls, checkpoint: Checkpoint) -> bool:
        """Whether this is the checkpoint's task, when `model.task` is unset."""

    @classmethod
    def takes_checkpoint(cls, checkpoint: Checkpoint) -> bool:
        """Whether the checkpoint can be this task's teacher or student."""
        return cls.recognises(checkpoint)

    @classmethod
    def default_student(cls, baseline: Checkpoint) -> str | None:
        """Returns the id of a much smaller checkpoint that can learn this baseline's task."""
        return None

    @classmethod
    def check_config(cls, config: Config) -> None:
        """Raises UserError for a setting that does not apply to this task."""
        for key, refusal in REFUSALS.items():
            section, name = key.split(".")
            is_set = getattr(getattr(config, section), name) not in (None, [])
            if is_set and key not in cls.extra_keys:
                raise UserError(refusal)
        names = [metric.name for metric in cls.quality_metrics]
        if config.gate.max_accuracy_drop is not None and "accuracy" not in names:
            raise UserError(
                f"This task has no accuracy to gate on: its quality is {names[0]}. Use "
                "gate.max_quality_drop."
            )
        chosen = config.evaluation.metric
        if chosen and chosen not in names and not config.evaluation.task_is_quality:
            hint = suggest(chosen, names)
            raise UserError(f"This task has no evaluation.metric {chosen}. {hint}")
        if config.tracking.log_model and not cls.predictor_class.serving:
            raise UserError("tracking.log_model cannot serve this task. Turn it off.")

    @abstractmethod
    def __init__(self, config: Config, baseline: Checkpoint, reporter: Reporter) -> None:
        """Reads the data, and names its labels as the baseline does. It loads no weights."""

    @abstractmethod
    def open_model(self, checkpoint: Checkpoint) -> TaskModel:
        """Prepares the rows for the baseline, a teacher, a student or a saved model.

        Every model gets the same rows and labels in the same order.
        """

    @abstractmethod
    def unit_labels(self) -> list[Any]:
        """Returns a label, or UNLABELLED, for each scored unit: a row, a sentence or a query."""

    @property
    def is_labelled(self) -> bool:
        """Whether the evaluation rows have labels."""
        return any(label != UNLABELLED for label in self.unit_labels())

    def row_keys(self, *, with_evaluation: bool = False) -> set[int] | None:
        """Returns a 64-bit key for each training row, or None if the task cannot tell them."""
        return None

    def leave_out(self, keys: Set[int]) -> bool:
        """Keeps the rows with these `row_keys` from the models that are opened after this.

        If that is every evaluation row, it keeps them all and returns False.
        """
        return True

    def expect_training_rows(self, count: int) -> None:
        """Called before any training row is read, if nothing trains and `count` rows will do."""
        return

    def stack_labels(self, examples: Sequence[Example]) -> Array:
        """Returns these labelled rows' labels as the loss and the metrics take them."""
        import numpy as np

        labels = np.array([example.label for example in examples])
        return labels.astype(np.float32) if labels.dtype == np.float64 else labels

    def to_predictions(self, logits: Array) -> Array:
        """Returns each row's prediction, in the form of `stack_labels`."""
        return cast(Array, logits.argmax(-1))

    def loss(self, logits: Tensor, labels: Tensor) -> Tensor:
        """Returns the mean loss of some labelled rows."""
        raise NotImplementedError(f"{type(self).__name__} must define loss() to be trained")

    def teacher_divergence(
        self, logits: Tensor, teacher: Tensor, temperature: float, inputs: Mapping[str, Tensor]
    ) -> Tensor:
        """Returns the distillation loss. The default is T^2 x KL(teacher || student) per row."""
        student = (logits / temperature).log_softmax(-1)
        teacher = (teacher / temperature).log_softmax(-1)
        return temperature**2 * (teacher.exp() * (teacher - student)).sum(-1).mean()

    def sensitivity_terms(self, logits: Tensor) -> Tensor:
        """Returns values whose squared change estimates how far a row's prediction has moved.

        Pruning and mixed precision rank layers by them. The default is the winning margin.
        """
        best = logits.topk(2).values
        margins = best[..., :1] - best[..., 1:]
        doubts = (margins.detach() / MARGIN_TEMPERATURE).sigmoid()
        return margins * (doubts * (1 - doubts)).sqrt()

    @property
    def training_metric(self) -> Metric:
        """The quality on training's curves, which takes `to_predictions` and `stack_labels`."""
        return self.quality_metrics[0]
