"""The interface of an algorithm, and the context objects that it gets."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from runner.config import Config, Settings
from runner.core.events import Reporter
from runner.plugins.assembly import Assembly
from runner.plugins.backend import Array, Inputs
from runner.plugins.checkpoint import Checkpoint
from runner.plugins.example import Example
from runner.plugins.pace import Pace
from runner.plugins.task import Task
from runner.plugins.task_model import TaskModel
from runner.records.result import Metrics, Result
from runner.scopes import Operation, require_matches

if TYPE_CHECKING:
    import openvino as ov

    from runner.measure.parity import Gap
    from runner.training.hooks import Hooks

AUTO = "auto"


@dataclass(frozen=True)
class Tuning:
    """Training rows on which an algorithm may score its attempts."""

    rows: int
    batches: Sequence[Inputs]  # as the predictor makes them
    logits: Callable[[Any], Array]  # of a model in the backend's form
    # drop(logits, reference): how much worse the job's quality is on these rows.
    drop: Callable[[Array, Array], float]


@dataclass(frozen=True)
class Compression:
    """What an algorithm that does not train gets to work with."""

    backend: str
    model_type: str
    calibration: Sequence[Any]  # batches of training rows; empty unless `needs_calibration`
    example: Inputs  # one synthetic batch, as the predictor makes it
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
    task_model: TaskModel
    device: str = "cpu"  # for torch

    @property
    def task(self) -> Task:
        return self.task_model.task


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
    task_model: TaskModel
    reporter: Reporter
    # Each of these two loads weights, the first time that it is called.
    network: Callable[[], Any]
    operations: Callable[[], Sequence[Operation]]
    # open_checkpoint(setting, id, revision) finds another checkpoint for the same task.
    open_checkpoint: Callable[[str, str, str | None], Checkpoint]

    @property
    def task(self) -> Task:
        return self.task_model.task

    def check_scopes(self, setting: str, patterns: Collection[str], *, strict: bool = True) -> None:
        """Refuses a pattern that matches nothing or, unless `strict`, warns of it."""
        if patterns:
            require_matches(setting, patterns, self.operations(), None if strict else self.reporter)


class Algorithm:
    """A way to compress. It overrides `hooks` if it trains, and `apply` if it does not.

    Example:
        class RoundWeights(Algorithm):
            backends = ("torch",)

            def apply(self, model, compression):
                return model.half().float()
    """

    Settings: ClassVar[type[Settings]] = Settings
    trains: ClassVar[bool] = False
    assembles: ClassVar[bool] = False  # it works on the exported IR, after all the others
    takes_steps: ClassVar[bool] = True  # False: its hooks run, but need no step of training
    can_continue: ClassVar[bool] = False  # its hooks take a network that an earlier job has cut
    needs_calibration: bool = False  # `configure_for_task` may change it
    uses_device: bool = False  # `apply` computes on `Compression.device`, whatever the backend
    calibrates_by_row: ClassVar[bool] = False  # its batches have one row, whatever is set
    uses_unlabelled_rows: ClassVar[bool] = False  # it gives such rows a loss of its own
    # It rounds or zeroes activations, so two runtimes may differ on a value at the edge.
    rounds_activations: ClassVar[bool] = False
    excludes: ClassVar[tuple[str, ...]] = ()  # the algorithms that cannot be listed with it
    tasks: ClassVar[tuple[str, ...] | None] = None  # None: any
    takes_generative: ClassVar[bool] = True  # one that trains never does
    takes_several_graphs: ClassVar[bool] = False  # `apply` is then called for each of them
    backends: ClassVar[tuple[str, ...] | None] = None
    backends_by_task: ClassVar[Mapping[str, tuple[str, ...]]] = {}  # where a task has fewer
    model_types: ClassVar[tuple[str, ...] | None] = None
    needs_family: ClassVar[bool] = False  # it takes only model types that a `Family` describes
    paths: ClassVar[tuple[str, ...]] = ()  # the settings that may name a local file or folder
    claims: ClassVar[tuple[str, ...]] = ()  # algorithm.KEY is its own, though another has KEY too
    # The settings whose default is another key's value where that is set, with those keys.
    defaults_from: ClassVar[Mapping[str, str]] = {}
    advice_precedence: ClassVar[int] = 0  # of those that have `advice`, the highest gives it

    def __init__(self, settings: Any) -> None:
        self.settings = settings

    def check(self, config: Config) -> None:
        """Raises UserError if its settings clash with the rest of the config."""

    def configure_for_task(self, config: Config, task: type[Task]) -> None:
        """Makes the choices that depend on the task, before any row is read. May be repeated."""

    def expand(self, listed: Collection[str]) -> dict[str, dict[str, Any]]:
        """Returns the algorithms that run in its place, with their settings, if there are any."""
        return {}

    def substitutes(self, config: Config, task: Task) -> dict[str, tuple[str, dict[str, Any]]]:
        """Names algorithms that suit this data better, with settings, by those that they replace.

        Only one that does not train, and whose settings are its defaults, is replaced.
        """
        return {}

    def learning_rate(self, listed: Collection[str]) -> float | None:
        """Returns what `train.learning_rate=auto` should be beside these algorithms, or None."""
        return None

    def calibration_samples(self) -> int | None:
        """Returns how many rows it calibrates on, or None for `calibration.samples`."""
        return None

    def tuning_samples(self) -> int:
        """Returns how many more training rows it needs, to score its attempts on."""
        return 0

    def rows_to_set_aside(self, count: int) -> int:
        """Returns how many of `count` training rows `assemble` wants that nothing trained on."""
        return 0

    def memory_factor(self) -> float:
        """Returns its peak memory on a language model, as a multiple of the model's f32 size."""
        return 0

    def seconds(self, pace: Pace) -> float:
        """Estimates its own work for a dry run, without the steps of training."""
        return 0

    def further_rows(self, task_model: TaskModel) -> list[Example]:
        """Returns the rows that its hooks add to the training rows, for the same estimate."""
        return []

    def needs_latencies(self) -> bool:
        """Whether its hooks want `Training.latencies`."""
        return False

    def student(self) -> tuple[str, str | None] | None:
        """Returns the id and revision of a checkpoint to train in place of the baseline.

        The id `auto` stands for the task's `default_student`.
        """
        return None

    def build_student(self, network: Any) -> Any | None:
        """Returns a network of its own to train in place of this one, or None.

        It takes the same inputs by name, and returns a dict of the same outputs. A `Structure`
        must describe it, so that it can be stored.
        """
        return None

    def inspect(self, preview: Preview) -> None:
        """Raises UserError if its settings do not suit the model or the data."""

    def digest(self) -> Any:
        """Called after `inspect`. Returns what shapes its work besides its settings and code."""
        return None

    def optimize_ir(self, ir: "ov.Model") -> bool:
        """Rewrites the exported IR in place, with the same outputs. Returns whether it did."""
        return False

    def measure(self, measurement: Measurement) -> Metrics:
        """Returns its own metrics of the saved model."""
        return {}

    def notes(self, result: Result) -> list[str]:
        """Returns sentences on what it did, for the summary and the model card."""
        return []

    def advice(self, result: Result, config: Config, budget: float) -> str | None:
        """Completes a sentence that starts "To lose less,". `budget` is the drop allowed."""
        return None

    def hooks(self) -> "Hooks":
        """Returns the hooks by which it takes part in training."""
        raise NotImplementedError(f"{type(self).__name__} trains, so it must define hooks()")

    def apply(self, model: Any, compression: Compression) -> Any:
        """Returns the compressed model, in the backend's form."""
        raise NotImplementedError(f"{type(self).__name__} must define apply()")

    def assemble(self, assembly: Assembly) -> list["Gap"]:
        """Changes the exported IR. Returns how far the saved file is from what it should give."""
        raise NotImplementedError(f"{type(self).__name__} must define assemble()")


def search_advice(budget: float) -> str:
    """Returns the advice that suits any algorithm."""
    return f"let -m experiment=fastest gate.max_quality_drop={budget:g} search for you."
