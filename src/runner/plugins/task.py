"""The interface of a task, with its rows and its metrics."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Self, cast

from runner.config import Config, DataConfig
from runner.core.errors import UnsupportedError, UserError, suggest
from runner.core.events import Reporter
from runner.plugins.backend import Array, Engine, Inputs
from runner.plugins.checkpoint import Checkpoint
from runner.plugins.quality import ClassCounts, Metric, Predictions, Scores
from runner.records.result import Metrics

UNLABELLED = -1
Tensor = Any  # a torch tensor, named without importing torch
# Margins are softened, since a model is so sure of its training rows that few would count.
MARGIN_TEMPERATURE = 4


@dataclass(frozen=True)
class Example:
    """One row, ready for `Task.collate`."""

    features: Any  # JSON, since cache keys are made from it
    length: int  # rows of like length are batched together
    label: Any = UNLABELLED  # a class's index, or else a tuple, so that a score of -1 is a label

    @property
    def is_labelled(self) -> bool:
        return bool(self.label != UNLABELLED)


@dataclass(frozen=True)
class Serving:
    """What a logged MLflow model of a task takes, gives and imports."""

    cell_type: str  # of a request's cells: "string" or "binary"
    example_answer: Mapping[str, Any]
    requirements: tuple[str, ...]


class Task(ABC):
    """How rows become batches, and what the model's outputs mean. docs/plugins.md has an example.

    `logits` below are what `read_outputs` makes of the outputs in `output_names`. Several outputs
    are stacked along a new last axis. A batch's keys that start with `_` never reach the model.
    """

    export_task: ClassVar[str]  # the task's name on the Hugging Face hub
    output_names: ClassVar[tuple[str, ...]] = ("logits",)
    # Of the tasks that recognise a checkpoint, the highest goes first. If the data is for another,
    # it raises OtherTaskError.
    precedence: ClassVar[int] = 0
    # An instance may narrow the next four to what suits its data.
    quality_metrics: tuple[Metric, ...] = ()  # the first is the default quality
    # The quality without labels. It gets the baseline's predictions in their place.
    likeness_metric: Metric = Metric("agreement")
    default_gate: str = "gate.max_quality_drop=0.01"  # the overrides for a search that has none
    unit_name: str = "rows"  # what `unit_labels` counts, in the plural
    search_recipes: ClassVar[tuple[str, ...]] = ()  # to search in place of the usual pruning ones
    student_recipe: ClassVar[str] = "student_int8"  # to search if there is a `default_student`
    needs_teacher: ClassVar[bool] = False  # it has no loss, so any training is distillation
    takes_unlabelled_file: ClassVar[bool] = False  # its `transfer_examples` has `data.unlabelled`
    label_weight: ClassVar[float] = 1  # multiplies the labels' share of distillation's loss
    has_exact_baseline: ClassVar[bool] = False  # the baseline is scored in f32 on any CPU
    finds_neighbours: ClassVar[bool] = False  # it reports `top10_overlap`
    usual_length: ClassVar[int | None] = None  # epochs=auto takes fewer steps on longer rows
    fewest_gate_rows: ClassVar[int] = 20
    generates: ClassVar[bool] = False  # the model has a KV cache
    stage_overrides: ClassVar[Mapping[str, str]] = {}  # registered stages to run in others' places
    serving: ClassVar[Serving | None] = None  # None: `tracking.log_model` is refused
    prediction_columns: ClassVar[tuple[str, ...]] = ("prediction",)  # that `runner.predict` adds
    rows_at_once: ClassVar[int] = 256  # that `predict` gets, and may sort into batches
    probe_lengths: ClassVar[tuple[int, ...]] = (7, 16, 89, 128)  # at which exports are checked
    length_unit: ClassVar[str | None] = "tokens"  # None: rows have no length
    calibration_samples: ClassVar[int] = 300  # what calibration.samples=auto means
    eval_batch_size: ClassVar[int] = 16  # what data.eval_batch_size=auto means
    timed_batch_size: ClassVar[int] = 1  # what benchmark.batch_size=auto means
    throughput_batch_size: ClassVar[int] = 32  # the same, for `throughput`

    train_examples: Sequence[Example]
    eval_examples: Sequence[Example]
    labels: list[str]
    needs_new_head: bool
    output_scale: float = 1  # the typical spread of an output, for fitting a new head
    texts_per_row: int | None = None  # in a request, where that depends on the data
    usual_role: str | None = None  # for `runner.predict --role`, where a text can have several
    truncated_rows: int = 0  # that `predict` has cut to the model's length so far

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
        if config.data.unlabelled and not cls.takes_unlabelled_file:
            raise UserError(
                "data.unlabelled is for text classifiers, regressors and taggers. For this task, "
                "add the rows to the training split of data.path."
            )
        names_search_files = config.data.corpus or config.data.queries or config.data.qrels
        if names_search_files and not cls.finds_neighbours:
            raise UserError(
                "data.corpus, data.queries and data.qrels are for embedders and rerankers. Leave "
                "them unset."
            )
        names = [metric.name for metric in cls.quality_metrics]
        if config.gate.min_similarity is not None and not cls.generates:
            raise UserError(
                "gate.min_similarity is for language models. Use gate.max_quality_drop."
            )
        if config.gate.min_top10_overlap is not None and not cls.finds_neighbours:
            raise UserError(
                "gate.min_top10_overlap is for embedders and rerankers. Use gate.max_quality_drop."
            )
        if config.gate.max_accuracy_drop is not None and names and "accuracy" not in names:
            raise UserError(
                f"This task has no accuracy to gate on: its quality is {names[0]}. Use "
                "gate.max_quality_drop."
            )
        if config.evaluation.tasks and not cls.generates:
            raise UserError("evaluation.tasks is for causal language models. Leave it unset.")
        name = config.evaluation.metric
        if name and name not in names and not config.evaluation.task_is_quality:
            raise UserError(f"This task has no evaluation.metric {name}. {suggest(name, names)}")
        if config.tracking.log_model and not cls.serving:
            raise UserError("tracking.log_model cannot serve this task. Turn it off.")

    @abstractmethod
    def __init__(self, config: Config, checkpoint: Checkpoint, reporter: Reporter) -> None:
        """Reads the data. It loads no weights."""

    @abstractmethod
    def load_network(self) -> Any:
        """Returns the torch network in f32, with an untrained head if it `needs_new_head`."""

    @abstractmethod
    def save_preprocessor(self, folder: Path) -> None: ...

    @abstractmethod
    def collate(self, examples: Sequence[Example]) -> Inputs: ...

    def collate_in_few_shapes(self, examples: Sequence[Example]) -> Inputs:
        """As `collate`, for training that compiles kernels for each shape. It may pad further."""
        return self.collate(examples)

    @abstractmethod
    def synthetic_inputs(self, batch_size: int, length: int, *, padded: bool) -> Inputs:
        """Returns a batch that is the same in every call, truncated to the model's limit."""

    def read_outputs(self, outputs: Tensor, inputs: Mapping[str, Tensor]) -> Tensor:
        """Applies what follows the saved model, such as pooling, to one batch's outputs."""
        return outputs

    def has_labels(self, examples: Sequence[Example]) -> bool:
        return any(example.is_labelled for example in examples)

    def unit_labels(self) -> list[Any]:
        """Returns a label, or UNLABELLED, for each scored unit, which by default is a row."""
        return [example.label for example in self.eval_examples]

    def judge(self, logits: Array, baseline: Array, *, by_labels: bool) -> Predictions | None:
        """Returns the predictions on `eval_examples`, where a scored unit is not just one row.

        They are for `quality_metrics` if `by_labels`, and otherwise for `likeness_metric`.
        """
        return None

    def leave_out_rows_of(self, other: Self) -> None:
        """Stops scoring the rows that another task was trained or scored on."""
        seen = {str(row.features) for row in [*other.train_examples, *other.eval_examples]}
        self.eval_examples = [row for row in self.eval_examples if str(row.features) not in seen]

    def training_keys(self) -> set[int] | None:
        """Returns a 64-bit key for each training row, or None if the task cannot tell them."""
        return None

    def leave_out(self, keys: Set[int]) -> bool:
        """Stops scoring the rows with these `training_keys`. Returns False if that is all rows."""
        return True

    def check_source(self) -> None:
        """Raises UserError if `load_network` gives other outputs than the checkpoint's library."""
        return

    def further_drops(self) -> list[str]:
        """Names the metrics of `score` that `gate.max_quality_drop` limits too."""
        return []

    def findings(self, metrics: Metrics) -> list[str]:
        """Returns what a user should know of a scored model, for the summary and its README."""
        return []

    def count_classes(self, logits: Array, baseline: Array) -> Mapping[str, ClassCounts]:
        """Returns each class's counts. Without labels, the baseline's predictions stand in."""
        return {}

    def thresholded_scores(self, logits: Array, baseline: Array) -> Scores | None:
        """Returns the values whose scale must stay the baseline's, or None if there are none."""
        return None

    def changed_rows(self, logits: Array, baseline: Array) -> Sequence[Mapping[str, Any]] | None:
        """Returns the cells of each row whose answer changed, or None if the task cannot tell."""
        return None

    def output_order(self) -> Sequence[int] | None:
        """Returns each of `labels`' place among the checkpoint's outputs, if it has its own."""
        return None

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
        student, teacher = ((one / temperature).log_softmax(-1) for one in (logits, teacher))
        return temperature**2 * (teacher.exp() * (teacher - student)).sum(-1).mean()

    def sensitivity_terms(self, logits: Tensor) -> Tensor:
        """Returns values whose squared change estimates how far a row's prediction has moved.

        Pruning and mixed precision rank layers by them. The default is the winning margin.
        """
        best = logits.topk(2).values
        margins = best[..., :1] - best[..., 1:]
        doubts = (margins.detach() / MARGIN_TEMPERATURE).sigmoid()
        return margins * (doubts * (1 - doubts)).sqrt()

    def score(self, logits: Array, baseline_logits: Array) -> Metrics:
        """Returns any metrics besides `quality_metrics`, from the outputs on `eval_examples`."""
        return {}

    def measure(self, logits: Array, examples: Sequence[Example]) -> Metrics:
        """Returns one model's quality and `loss` on some labelled rows, for training's curves."""
        import torch

        if not self.quality_metrics:
            return {}
        metric, labels = self.quality_metrics[0], self.stack_labels(examples)
        loss = self.loss(torch.from_numpy(logits), torch.from_numpy(labels))
        return {metric.name: metric(self.to_predictions(logits), labels), "loss": float(loss) + 0}

    def expect_training_rows(self, count: int) -> None:
        """Called before `train_examples` is read, if nothing trains and `count` rows will do."""
        return

    def hidden_lengths(self, examples: Sequence[Example]) -> list[int] | None:
        """Returns each row's number of hidden states before its padding. None: none is padded."""
        return None

    def timed_examples(self) -> Sequence[Example]:
        """Returns the rows that the model is timed on."""
        return self.eval_examples

    def timed_queries(self) -> Sequence[Example]:
        """Returns the rows that are also timed one at a time, for `query_latency_ms`."""
        return []

    def for_checkpoint(self, checkpoint: Checkpoint) -> Self:
        """Returns the same rows and labels in the same order, for a teacher or a student."""
        raise UnsupportedError(f"{self.export_task} takes no teacher or student but the baseline.")

    def transfer_examples(self, per_row: int) -> list[Example]:
        """Returns more rows for a teacher to label, such as parts of the training rows."""
        return []

    def transfer_digest(self) -> str:
        """Covers whatever `transfer_examples` depends on besides `train_examples` and the seed."""
        return ""

    @classmethod
    def for_serving(cls, checkpoint: Checkpoint, settings: Mapping[str, Any]) -> Self:
        """Returns the task for a delivered model, with its preprocessor and no data."""
        raise NotImplementedError(f"{cls.__name__} must define for_serving() to be served")

    def serve(self, engine: Engine, row: Sequence[Any]) -> dict[str, Any]:
        """Answers one row of a request."""
        raise NotImplementedError(f"{type(self).__name__} must define serve() to be served")

    def predict(
        self, engine: Engine, rows: Sequence[Sequence[Any]], batch_size: int
    ) -> Iterable[Sequence[Any]]:
        """Returns each row's values for `prediction_columns`. The default asks `serve`."""
        answers = (self.serve(engine, row) for row in rows)
        return ([next(iter(one.values())) if len(one) == 1 else one] for one in answers)

    def read_requests(self, path: Path, data: DataConfig) -> Any:
        """Returns `runner.predict`'s input as `Requests`, or None for a table of texts."""
        return None


class GenerativeTask(Task):
    """A task whose model gives logits for the next token at each position. It is never trained.

    Its batches have `input_ids`, `attention_mask` and `position_ids`, and are padded on the left.
    """

    default_gate = "gate.min_similarity=0.85"
    fewest_gate_rows = 1
    generates = True
    stage_overrides: ClassVar = {"evaluate": "evaluate_generation", "benchmark": "time_generation"}

    token_limit: int  # of a prompt and its answer together
    stop_tokens: frozenset[int]

    @classmethod
    def check_config(cls, config: Config) -> None:
        super().check_config(config)
        if config.gate.min_similarity is not None and not config.similarity.enabled:
            raise UserError("gate.min_similarity needs similarity.enabled=true.")
        if config.finetune.enabled is True:
            raise UserError("Language models are not trained here. Say finetune.enabled=auto.")

    def has_labels(self, examples: Sequence[Example]) -> bool:
        return True  # each token is the label of those before it

    def parameter_count(self) -> int | None:
        """Returns it without loading weights, so that a job which cannot fit is refused early."""
        return None

    def reduce_baseline(self, inputs: Inputs, logits: Array) -> Array:
        """Returns what `score_stream` needs of the baseline's logits, which is kept on disk."""
        return logits

    @abstractmethod
    def score_stream(self, batches: Iterable[tuple[Inputs, Array, Array]]) -> Metrics:
        """Returns all its metrics, from each batch's inputs, logits and reduced baseline logits."""

    @abstractmethod
    def prompt(self, text: str) -> Example: ...

    @abstractmethod
    def answer(self, tokens: Sequence[int]) -> str: ...
