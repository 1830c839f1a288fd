"""What a plugin subclasses. Keep torch out of a plugin's top-level imports: plans read it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Protocol, Self

from runner.config import Config, RuntimeConfig, Settings
from runner.core.errors import UnsupportedError
from runner.core.result import Metrics

if TYPE_CHECKING:
    import numpy as np
    import torch

    from runner.core.events import Reporter
    from runner.job import Job
    from runner.models.checkpoint import Checkpoint
    from runner.scopes import Node, Operation
    from runner.training.hooks import Hooks

__all__ = [
    "Algorithm",
    "Backend",
    "Compression",
    "Conversion",
    "Decoder",
    "Engine",
    "Example",
    "GenerativeTask",
    "Measurement",
    "Preview",
    "Settings",
    "Stage",
    "Task",
    "Tuning",
]

UNLABELLED = -1
Inputs = dict[str, "np.ndarray"]


class Stage(ABC):
    """One step of a job."""

    follows: ClassVar[str | None] = None  # where an extra stage goes
    inputs: ClassVar[tuple[str, ...]] = ()  # the stages whose folders it reads
    runs_alone: ClassVar[bool] = False  # the sweep's other jobs on this machine wait for it

    def settings(self, job: Job) -> Mapping[str, Any] | None:
        """All that shapes the output besides `inputs`, as JSON. None: never cache it."""
        return None

    @abstractmethod
    def run(self, job: Job, output: Path) -> Metrics:
        """Fills the empty folder `output`, and returns the metrics that it measured."""


@dataclass(frozen=True)
class Tuning:
    """Training rows on which an algorithm may score its attempts."""

    rows: int
    batches: Sequence[Inputs]  # as the task makes them
    logits: Callable[[Any], np.ndarray]  # of a model in the backend's form
    # drop(logits, reference): the accuracy lost or, without labels, the share that disagrees.
    drop: Callable[[np.ndarray, np.ndarray], float]


@dataclass(frozen=True)
class Compression:
    """What an algorithm that does not train gets to work with."""

    backend: str
    model_type: str
    calibration: Sequence[Any]  # batches of training rows; empty unless `needs_calibration`
    example: Inputs  # one synthetic batch, as the task makes it
    reporter: Reporter
    # The float torch network, loaded anew at each call, and what it computes.
    network: Callable[[], Any]
    operations: Callable[[], Sequence[Operation]]
    # node_names(model, operations) gives NNCF's names for them in that model.
    node_names: Callable[[Any, Collection[Operation]], list[str]]
    tuning: Callable[[], Tuning]  # has `tuning_samples` rows
    copy: Callable[[Any], Any]  # of a model in the backend's form
    # stored(name, settings, write): a cached folder that `write` fills once for these settings,
    # this model and this calibration.
    stored: Callable[[str, Mapping[str, Any], Callable[[Path], None]], Path]


@dataclass(frozen=True)
class Measurement:
    """What an algorithm may look at once the job's files are saved."""

    folder: Path  # the job's
    config: Config
    metrics: Metrics  # the job's so far, with the task's scores
    reporter: Reporter
    batches: Callable[[int], Sequence[Inputs]]  # of at most this many evaluation rows


@dataclass(frozen=True)
class Preview:
    """What an algorithm may look at before the long work starts."""

    config: Config
    task: Task
    reporter: Reporter
    # Each of these two loads weights, the first time that it is called.
    network: Callable[[], Any]
    operations: Callable[[], Sequence[Operation]]
    # open_checkpoint(setting, id, revision) finds another checkpoint for the same task.
    open_checkpoint: Callable[[str, str, str | None], Checkpoint]


class Algorithm:
    """Overrides `hooks` if it trains, and `apply` if it does not."""

    Settings: ClassVar[type[Settings]] = Settings
    trains: ClassVar[bool] = False
    takes_steps: ClassVar[bool] = True  # False: its hooks run, but need no step of training
    needs_calibration: bool = False  # `settle` may change it
    calibrates_by_row: ClassVar[bool] = False  # its batches have one row, whatever is set
    uses_unlabelled_rows: ClassVar[bool] = False  # it gives such rows a loss of its own
    # It rounds or zeroes activations, so two runtimes may differ on a value at the edge.
    rounds_activations: ClassVar[bool] = False
    excludes: ClassVar[tuple[str, ...]] = ()  # the algorithms that cannot be listed with it
    tasks: ClassVar[tuple[str, ...] | None] = None  # None: any
    takes_generative: ClassVar[bool] = True  # one that trains never does
    backends: ClassVar[tuple[str, ...] | None] = None
    model_types: ClassVar[tuple[str, ...] | None] = None
    paths: ClassVar[tuple[str, ...]] = ()  # the settings that may name a local file or folder

    def __init__(self, settings: Any) -> None:
        self.settings = settings

    def check(self, config: Config) -> None:
        """Raises UserError if its settings clash with the rest of the config."""

    def settle(self, config: Config, task: type[Task]) -> None:
        """Makes the choices that depend on the task, before any row is read. May be repeated."""

    def expand(self, listed: Collection[str]) -> dict[str, dict[str, Any]]:
        """The algorithms that it stands for, with their settings. It then does nothing itself."""
        return {}

    def learning_rate(self, listed: Collection[str]) -> float | None:
        """What `train.learning_rate=auto` should be beside these algorithms, if not the usual."""
        return None

    def calibration_samples(self) -> int | None:
        """How many rows it wants, if not `calibration.samples`."""
        return None

    def tuning_samples(self) -> int:
        """How many more training rows it wants, to score its attempts on."""
        return 0

    def needs_latencies(self) -> bool:
        """Whether its hooks want `Training.latencies`."""
        return False

    def student(self) -> tuple[str, str | None] | None:
        """The id and revision of a checkpoint to train and deliver, in place of the baseline."""
        return None

    def inspect(self, preview: Preview) -> None:
        """Raises UserError if its settings do not suit the model or the data."""

    def digest(self) -> Any:
        """As JSON, what shapes its work besides its settings and its module. After `inspect`."""
        return None

    def lower(self, ir: Any) -> bool:
        """Edits the exported IR in place, keeping what it computes, and says if it did."""
        return False

    def measure(self, measurement: Measurement) -> Metrics:
        """Its own metrics of the saved model."""
        return {}

    def hooks(self) -> Hooks:
        raise NotImplementedError(f"{type(self).__name__} trains, so it must define hooks()")

    def apply(self, model: Any, compression: Compression) -> Any:
        """Returns the compressed model, in the backend's form."""
        raise NotImplementedError(f"{type(self).__name__} must define apply()")


@dataclass(frozen=True)
class Conversion:
    """What a backend knows of the job."""

    export_task: str
    example: Inputs  # a padded batch of two
    has_length: bool  # the inputs' second axis varies, as the first always does
    device: str
    trust_remote_code: bool
    generates: bool = False  # the model also takes and gives a KV cache
    stateful: bool = False  # the IR keeps that cache inside


class Engine(Protocol):
    """A saved model, ready to be scored and timed."""

    precision: str
    threads: int

    def adapt(self, inputs: Inputs) -> Inputs: ...
    def infer(self, adapted: Inputs) -> np.ndarray: ...


class Decoder(Engine, Protocol):
    """The engine of a model that generates. Each `infer` starts a new sequence."""

    def extend(self, inputs: Inputs) -> np.ndarray:
        """Goes on from the last call, with just the new tokens and the mask of them all."""


class Backend(ABC):
    """The form in which a model is compressed, and how that becomes OpenVINO IR."""

    kept_in: ClassVar[str | None] = None  # the job's folder for this form. None: it is the IR
    uses_device: ClassVar[bool] = False  # it compresses on the job's device, not just the CPU
    engines: ClassVar[tuple[str, ...]] = ()  # the runtimes besides OpenVINO that run this form
    tasks: ClassVar[tuple[str, ...] | None] = None  # None: any
    takes_generative: ClassVar[bool] = False
    # The model types that a fault in a library blocks, each with that fault.
    blocked: ClassVar[Mapping[str, str]] = {}

    def __init__(self, conversion: Conversion) -> None:
        self.conversion = conversion

    @abstractmethod
    def convert(self, network: torch.nn.Module, folder: Path) -> None:
        """Saves a torch network in this backend's form."""

    @abstractmethod
    def load(self, folder: Path) -> Any: ...

    @abstractmethod
    def save(self, model: Any, folder: Path) -> None: ...

    @abstractmethod
    def adapt_inputs(self, model: Any, inputs: Inputs) -> Any:
        """A batch as this form takes it."""

    @abstractmethod
    def logits(self, model: Any, batches: Sequence[Inputs]) -> list[np.ndarray]:
        """The model's outputs in f32 arithmetic, free of the faults of this CPU's int8 kernels."""

    @abstractmethod
    def nodes(self, model: Any) -> Sequence[Node] | None:
        """Where in the torch network each node comes from. None: the model is that network."""

    def copy(self, model: Any) -> Any:
        return deepcopy(model)

    def engine(self, saved: Path, settings: RuntimeConfig) -> Engine:
        """The saved form on one of its `engines`."""
        raise NotImplementedError(f"{type(self).__name__} has engines, so it must define engine()")

    def default_logits(self, saved: Path, batches: Sequence[Inputs]) -> list[np.ndarray] | None:
        """The saved form's outputs, as its own runtime gives them with default options.

        None if the form has no runtime of its own. The job fails if this raises.
        """
        return None

    @abstractmethod
    def export(self, saved: Path, folder: Path) -> None:
        """Turns the saved form into `folder/openvino_model.xml`."""


@dataclass(frozen=True)
class Example:
    """One row, ready for `Task.collate`."""

    features: Any  # JSON, since cache keys are made from it
    length: int  # rows of like length are batched together
    label: int = UNLABELLED


class Task(ABC):
    """How rows become batches, the loss, and how predictions are scored."""

    export_task: ClassVar[str]  # the task's name on the Hugging Face hub
    probe_lengths: ClassVar[tuple[int, ...]] = (7, 16, 89, 128)  # at which exports are checked
    length_unit: ClassVar[str | None] = "tokens"  # None: rows have no length
    calibration_samples: ClassVar[int] = 300  # what calibration.samples=auto means
    eval_batch_size: ClassVar[int] = 16  # and data.eval_batch_size=auto

    train_examples: Sequence[Example]
    eval_examples: Sequence[Example]
    labels: list[str]
    needs_new_head: bool

    @classmethod
    @abstractmethod
    def recognises(cls, checkpoint: Checkpoint) -> bool:
        """Whether this is the checkpoint's task, when `model.task` is unset."""

    @abstractmethod
    def __init__(self, config: Config, checkpoint: Checkpoint, reporter: Reporter) -> None:
        """Reads the data. Loads no weights."""

    @abstractmethod
    def load_network(self) -> torch.nn.Module:
        """The checkpoint in f32, with an untrained head if it `needs_new_head`."""

    @abstractmethod
    def save_preprocessor(self, folder: Path) -> None: ...

    @abstractmethod
    def collate(self, examples: Sequence[Example]) -> Inputs: ...

    def loss(self, logits: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        """The mean over the labelled rows; zero if there are none."""
        raise NotImplementedError(f"{type(self).__name__} must define loss() to be trained")

    def score(self, logits: np.ndarray, baseline_logits: np.ndarray) -> Metrics:
        """Compares two models' outputs on `eval_examples`."""
        raise NotImplementedError(f"{type(self).__name__} must define score()")

    @abstractmethod
    def synthetic_inputs(self, batch_size: int, length: int, *, padded: bool) -> Inputs:
        """A batch that is the same in every call, cut to the longest that the model takes."""

    def expect_training_rows(self, count: int) -> None:
        """Says that nothing trains and that so many will do, before `train_examples` is read."""
        return

    def measure(self, logits: np.ndarray, examples: Sequence[Example]) -> Metrics:
        """One model's `loss` on these rows, and what else shows how its training goes."""
        return {}

    def hidden_lengths(self, examples: Sequence[Example]) -> list[int] | None:
        """How many of each row's hidden states come before its padding. None: there is none."""
        return None

    def for_checkpoint(self, checkpoint: Checkpoint) -> Self:
        """The same rows and classes in the same order, prepared for a teacher or a student."""
        raise UnsupportedError(f"{self.export_task} takes no teacher or student but the baseline.")

    def transfer_examples(self, per_row: int) -> list[Example]:
        """Unlabelled rows made from the training rows, for a teacher to label."""
        return []

    def transfer_digest(self) -> str:
        """Covers whatever `transfer_examples` depends on besides `train_examples` and the seed."""
        return ""


class GenerativeTask(Task):
    """A task whose model gives logits for the next token at each position. It is never trained.

    Its batches have `input_ids`, `attention_mask` and `position_ids`, and are padded on the left.
    """

    token_limit: int  # of a prompt and its answer together
    stop_tokens: frozenset[int]

    @abstractmethod
    def score_stream(self, batches: Iterable[tuple[Inputs, np.ndarray, np.ndarray]]) -> Metrics:
        """As `score`, from each batch's inputs, logits and baseline logits: all would not fit."""

    @abstractmethod
    def prompt(self, text: str) -> Example: ...

    @abstractmethod
    def answer(self, tokens: Sequence[int]) -> str: ...
