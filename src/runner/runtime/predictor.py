"""The predictor: one model that turns rows into predictions. It imports no torch."""

import os
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple

import numpy as np

from runner.config import Config, DataConfig, RuntimeConfig, parse
from runner.core.devices import check_runtime_device
from runner.core.errors import UserError
from runner.core.events import Reporter
from runner.data.batching import Batches, chunks
from runner.plugins import Checkpoint, Decoder, Engine, Example, Inputs, Outputs, Tensor, registry
from runner.runtime import ports
from runner.runtime.saved_model import MAIN_GRAPH, SavedModel
from runner.runtime.saved_task import task_without_data

if TYPE_CHECKING:
    import openvino as ov

    from runner.data.requests import Requests

Answer = dict[str, Any]
OpenGraph = Callable[["ov.Model", RuntimeConfig], Engine]
LOOK_UP_BATCH_TOKENS = 4096


@dataclass(frozen=True)
class PredictorOptions:
    """What a predictor is told besides its checkpoint. A saved model needs none of it."""

    lengths: Mapping[str, int] = field(default_factory=dict)  # that a job asks for, by their keys
    labels: Sequence[str] = ()  # the names of the outputs, where the job has its own
    output_order: Sequence[int] | None = None  # label n is the graph's output `output_order[n]`
    role: str | None = None  # of an embedder's texts
    language: str | None = None  # of speech
    new_tokens: int = 128
    chat_template: bool = True

    @classmethod
    def of(cls, config: Config, **changes: Any) -> "PredictorOptions":
        """Returns a job's options."""
        options = cls(
            lengths=config.lengths,
            language=config.data.language,
            new_tokens=config.similarity.new_tokens,
            chat_template=config.similarity.chat_template,
        )
        return replace(options, **changes)


@dataclass(frozen=True)
class Serving:
    """What a served model takes, gives and imports."""

    cell_type: Literal["string", "binary"]  # of a request's cells
    example_answer: Answer  # of MLflow's server
    requirements: tuple[str, ...] = ()
    # The predictor's key for each key of the example that it names otherwise.
    renamed: Mapping[str, str] = field(default_factory=dict)
    # Chooses the routes of `runner.serve`. For the last two, /predict gives what `answer` does.
    kind: Literal["embedding", "reranker", "classifier", "transcriber", "other"] = "other"


class LabelLogits(NamedTuple):
    labels: Sequence[str]
    logits: np.ndarray  # [row, label]
    function: Literal["softmax", "sigmoid", "none"]  # that turns them into scores


class Predictor(ABC):
    """Says how rows become a model's inputs, which graphs run, and what their outputs mean.

    Scoring, timing, `runner.predict` and both servers all go through it.

    Example:
        predictor = runner.Predictor.load("JOB_FOLDER/model")
        predictor.predict(["A fine film."])  # [{"prediction": "positive", "score": 0.99}]
    """

    export_task: ClassVar[str]  # the task's name on the Hugging Face hub
    output_names: ClassVar[tuple[str, ...]] = ("logits",)
    columns: ClassVar[tuple[str, ...]] = ("prediction",)  # the keys that `predict` returns
    serving: ClassVar[Serving | None] = None  # None: neither server takes it
    generates: ClassVar[bool] = False  # the model has a KV cache
    # If it has several graphs: each one's name, with the path of its module in the torch network.
    graphs: ClassVar[Mapping[str, str]] = {}
    length_unit: ClassVar[str | None] = "tokens"  # None: rows have no length
    probe_lengths: ClassVar[tuple[int, ...]] = (7, 16, 89, 128)  # at which exports are checked
    batch_size: ClassVar[int] = 16  # what data.eval_batch_size=auto means
    timed_batch_size: ClassVar[int] = 1  # what benchmark.batch_size=auto means
    throughput_batch_size: ClassVar[int] = 32  # the same, for `throughput`
    timed_rows: ClassVar[int] = 64  # the most on which its latency is timed
    rows_at_once: ClassVar[int] = 256  # that `answer` gets, and may sort into batches
    least_batch_tokens = 0  # a batch of short rows grows until it holds this many
    # Gives the rows of each padded batch from their lengths. None: a batch has one length.
    group_rows: Callable[[Sequence[int]], list[list[int]]] | None = None

    def __init__(self, checkpoint: Checkpoint, options: PredictorOptions) -> None:
        """Loads the preprocessor. It loads no weights."""
        self.checkpoint = checkpoint
        self.options = options
        self.origin = SavedModel(checkpoint.folder).origin if checkpoint.ir_folder else None
        self.truncated_rows = 0  # that `encode` has cut to the model's length so far
        self._engine: Engine | None = None
        self._lock = threading.Lock()  # an engine has one request, and a tokenizer one setting

    @staticmethod
    def load(
        folder: str | os.PathLike[str],
        *,
        task: str | None = None,
        role: str | None = None,
        device: str = "CPU",
        precision: str | None = None,
        threads: int | None = None,
        trust_remote_code: bool = False,
    ) -> "Predictor":
        """Opens a saved model, with the settings that its job scored it with.

        `task` is needed only for a model with one output that no job made. `role` chooses an
        embedder's prompt. Raises UserError if the folder holds no such model.
        """
        saved = SavedModel.find(Path(folder))
        options, settings = stored_settings(
            saved, role=role, device=device, precision=precision, threads=threads
        )
        predictor = predictor_for(saved, options, task, trust_remote_code=trust_remote_code)
        predictor.suit_batches_to(saved)
        predictor._engine = predictor.open(saved, settings)
        return predictor

    def suit_batches_to(self, saved: SavedModel) -> None:
        """A model that looks most rows up pays for each call, and hardly for each row."""
        from runner.runtime.early_exit import LOOKS_ROWS_UP

        is_text_encoder = self.length_unit == "tokens" and not self.generates
        if (
            is_text_encoder
            and MAIN_GRAPH in saved.graphs
            and saved.read().has_rt_info(LOOKS_ROWS_UP)
        ):
            self.least_batch_tokens = LOOK_UP_BATCH_TOKENS

    def predict(self, rows: Iterable[Any]) -> list[Answer]:
        """Returns a dict for each row, with the keys that `runner.predict` writes as columns.

        A row is a text, a pair of texts, a file's path or bytes, or a dict of columns.
        """
        if self._engine is None:
            raise UserError("This predictor has no graphs open. Make it with Predictor.load.")
        if isinstance(rows, str | bytes | os.PathLike | Mapping):
            raise UserError("predict takes a list of rows. For one row, say predict([row]).")
        if hasattr(rows, "itertuples"):  # a data frame, which would give its columns' names
            rows = rows.to_dict("records")  # type: ignore[attr-defined]
        predictions = []
        for chunk in chunks([self.read_row(row) for row in rows], self.rows_at_once):
            with self._lock:
                for answer in self.answer(self._engine, chunk, self.batch_size):
                    predictions.append({column: answer[column] for column in self.columns})
        return predictions

    @classmethod
    def open(
        cls, saved: SavedModel, settings: RuntimeConfig, open_graph: OpenGraph | None = None
    ) -> Engine:
        """Compiles the graphs that it runs. With several, return an engine that chains them."""
        from runner.runtime.openvino import Runtime

        return (open_graph or Runtime)(saved.read(MAIN_GRAPH), settings)

    def run_graphs(self, graphs: Mapping[str, Decoder], inputs: Inputs) -> Outputs:
        """Returns what the torch network gives for a batch, if the model has several `graphs`."""
        raise NotImplementedError(f"{type(self).__name__} must define run_graphs()")

    def calibration_inputs(self, graphs: Mapping[str, Decoder], batch: Inputs) -> Inputs:
        """Returns all the inputs that its `graphs` would get for this batch in a deployment."""
        raise NotImplementedError(f"{type(self).__name__} must define calibration_inputs()")

    def read_row(self, row: Any) -> Any:
        """Returns a user's row as `encode` takes it, or raises UserError."""
        return row

    def read_requests(self, path: Path, data: DataConfig) -> "Requests":
        """Opens the input of `runner.predict`. The default is a table of texts."""
        from runner.data.requests import text_requests

        return text_requests(path, data, self.origin.texts_per_row if self.origin else None)

    @abstractmethod
    def encode(self, rows: Sequence[Any]) -> Sequence[Example]:
        """Prepares rows for `collate`."""

    @abstractmethod
    def collate(self, examples: Sequence[Example]) -> Inputs:
        """Returns one batch. Its keys that start with `_` never reach the model."""

    def collate_in_few_shapes(self, examples: Sequence[Example]) -> Inputs:
        """As `collate`, for training that compiles kernels for each shape. It may pad further."""
        return self.collate(examples)

    def hidden_lengths(self, examples: Sequence[Example]) -> list[int] | None:
        """Returns each row's number of hidden states before its padding. None: none is padded."""
        return None

    @abstractmethod
    def synthetic_inputs(self, batch_size: int, length: int, *, padded: bool) -> Inputs:
        """Returns a batch that is the same in every call, truncated to the model's limit."""

    def read_outputs(self, outputs: Mapping[str, Tensor], inputs: Mapping[str, Tensor]) -> Tensor:
        """Returns one batch's logits, which the losses, the metrics and `decode` take.

        It gets arrays or, in training, torch's tensors. By default, several outputs are stacked
        along a new last axis.
        """
        logits = ports.stacked(outputs, self.output_names)
        order = self.options.output_order
        return logits[..., list(order)] if order else logits

    def comparable(self, outputs: Outputs, inputs: Inputs) -> np.ndarray:
        """Returns the values on which two exports of the model must agree."""
        logits: np.ndarray = self.read_outputs(outputs, inputs)
        mask = inputs.get("attention_mask")
        if mask is None or logits.ndim != 3 or logits.shape[:2] != mask.shape:
            return logits
        # Padding beyond a sliding window attends to nothing, and runtimes differ on what it gives.
        return np.where(mask[..., None], logits, 0)

    def logits(
        self,
        engine: Engine,
        examples: Sequence[Example],
        batch_size: int,
        progress: tuple[Reporter, str] | None = None,
    ) -> np.ndarray:
        """Runs the examples in batches of one length, and returns their logits in order."""
        batches = Batches(self, examples, batch_size)
        logits = batches.run(lambda inputs: engine.infer(engine.adapt(inputs)), progress)
        ports.require_finite(logits)
        return logits

    def answer(self, engine: Engine, rows: Sequence[Any], batch_size: int) -> Iterable[Answer]:
        """Returns each row's answer. It has `columns`, and may have further keys for serving."""
        return self.decode(self.logits(engine, list(self.encode(rows)), batch_size))

    def decode(self, logits: np.ndarray) -> Iterable[Answer]:
        """Returns each row's answer, where the logits alone give it."""
        raise NotImplementedError(f"{type(self).__name__} must define decode() or answer()")

    def label_logits(self, logits: np.ndarray) -> LabelLogits:
        """Gives the server every label's score, if `serving.kind` is `classifier` or `reranker`."""
        raise NotImplementedError(f"{type(self).__name__} must define label_logits()")

    @property
    def takes_pairs(self) -> bool:
        """Whether two texts are one row."""
        return False

    def serving_details(self) -> dict[str, Any]:
        """Returns what the server's /info says under `model_type`."""
        return {}

    def serving_notes(self) -> list[str]:
        """Returns what the server prints when it starts."""
        return []

    @abstractmethod
    def save(self, folder: Path) -> None:
        """Writes the preprocessor, so that this class can be made again from the folder."""


def stored_settings(
    saved: SavedModel,
    *,
    role: str | None = None,
    device: str = "CPU",
    precision: str | None = None,
    threads: int | None = None,
) -> tuple[PredictorOptions, RuntimeConfig]:
    """Returns the settings that a saved model's job scored it with, except for those given."""
    stored = saved.origin.settings if saved.origin else {}
    precision = precision or stored.get("runtime.precision", "auto")
    runtime = {"device": device, "precision": precision, "threads": threads}
    settings = parse(RuntimeConfig, runtime, "runtime")
    check_runtime_device(settings.device)
    options = PredictorOptions(
        role=role,
        new_tokens=stored.get("similarity.new_tokens", PredictorOptions.new_tokens),
        chat_template=stored.get("similarity.chat_template", PredictorOptions.chat_template),
    )
    return options, settings


def predictor_class_for(
    saved: SavedModel, task: str | None, *, trust_remote_code: bool
) -> type[Predictor]:
    checkpoint = saved.as_checkpoint(trust_remote_code, with_digest=False)
    name = task.replace("-", "_") if task else task_without_data(saved, checkpoint)
    return registry.load("task", name).predictor_class


def predictor_for(
    saved: SavedModel, options: PredictorOptions, task: str | None, *, trust_remote_code: bool
) -> Predictor:
    """Returns a saved model's predictor, with no graph open yet."""
    predictor_class = predictor_class_for(saved, task, trust_remote_code=trust_remote_code)
    return predictor_class(saved.as_checkpoint(trust_remote_code, with_digest=False), options)
