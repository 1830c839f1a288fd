"""What a plugin subclasses. Keep torch out of a plugin's top-level imports: plans read it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self

from runner.config import Config, Settings
from runner.errors import UnsupportedError
from runner.result import Metrics

if TYPE_CHECKING:
    import numpy as np
    import torch

    from runner.events import Reporter
    from runner.job import Job
    from runner.models.checkpoint import Checkpoint
    from runner.scopes import Operation
    from runner.training.hooks import Hooks

__all__ = ["Algorithm", "Backend", "Compression", "Example", "Preview", "Settings", "Stage", "Task"]

UNLABELLED = -1
Inputs = dict[str, "np.ndarray"]


class Stage(ABC):
    """One step of a job."""

    follows: ClassVar[str | None] = None  # where an extra stage goes
    inputs: ClassVar[tuple[str, ...]] = ()  # the stages whose folders it reads

    def settings(self, job: Job) -> Mapping[str, Any] | None:
        """All that shapes the output besides `inputs`, as JSON. None: never cache it."""
        return None

    @abstractmethod
    def run(self, job: Job, output: Path) -> Metrics:
        """Fills the empty folder `output`, and returns the metrics that it measured."""


@dataclass(frozen=True)
class Compression:
    """What an algorithm that does not train gets to work with."""

    backend: str
    calibration: Sequence[Inputs]  # batches of training rows; empty unless `needs_calibration`
    is_transformer: bool
    reporter: Reporter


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
    needs_calibration: ClassVar[bool] = False
    uses_unlabelled_rows: ClassVar[bool] = False  # it gives such rows a loss of its own
    tasks: ClassVar[tuple[str, ...] | None] = None  # None: any
    backends: ClassVar[tuple[str, ...] | None] = None
    model_types: ClassVar[tuple[str, ...] | None] = None
    paths: ClassVar[tuple[str, ...]] = ()  # the settings that may name a local file or folder

    def __init__(self, settings: Any) -> None:
        self.settings = settings

    def check(self, config: Config) -> None:
        """Raises UserError if its settings clash with the rest of the config."""

    def expand(self, listed: Collection[str]) -> dict[str, dict[str, Any]]:
        """The algorithms that it stands for, with their settings. It then does nothing itself."""
        return {}

    def calibration_samples(self) -> int | None:
        """How many rows it wants, if not `calibration.samples`."""
        return None

    def student(self) -> tuple[str, str | None] | None:
        """The id and revision of a checkpoint to train and deliver, in place of the baseline."""
        return None

    def inspect(self, preview: Preview) -> None:
        """Raises UserError if its settings do not suit the model or the data."""

    def digest(self) -> Any:
        """As JSON, what shapes its work besides its settings and its module. After `inspect`."""
        return None

    def lower(self, model: Any, backend: str) -> bool:
        """If it trains: edits the backend's form of the result in place, and says if it did."""
        return False

    def hooks(self) -> Hooks:
        raise NotImplementedError(f"{type(self).__name__} trains, so it must define hooks()")

    def apply(self, model: Any, compression: Compression) -> Any:
        """Returns the compressed model, in the backend's form."""
        raise NotImplementedError(f"{type(self).__name__} must define apply()")


class Backend(ABC):
    """The form in which a model is compressed, and how that becomes OpenVINO IR."""

    @abstractmethod
    def convert(self, network: torch.nn.Module, export_task: str, folder: Path) -> None:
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
        """The model's outputs in f32 arithmetic."""

    def ideal_logits(self, model: Any, batches: Sequence[Inputs]) -> list[np.ndarray]:
        """The same, but without the known faults of this machine's kernels."""
        return self.logits(model, batches)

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
    length_unit: ClassVar[str] = "tokens"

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

    @abstractmethod
    def loss(self, logits: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        """The mean over the labelled rows; zero if there are none."""

    @abstractmethod
    def score(self, logits: np.ndarray, baseline_logits: np.ndarray) -> Metrics:
        """Compares two models' outputs on `eval_examples`."""

    @abstractmethod
    def synthetic_inputs(self, batch_size: int, length: int, *, padded: bool) -> Inputs:
        """A batch that is the same in every call, cut to the longest that the model takes."""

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
