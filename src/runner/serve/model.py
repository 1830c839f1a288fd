"""A saved model as the server runs it: through its predictor, in few shapes."""

import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from runner.core.errors import UserError
from runner.core.memory import MappedWeights, release_freed_memory
from runner.data.tokens import TokenizedRows
from runner.runtime.predictor import Answer, Predictor, Serving, stored_settings
from runner.runtime.saved_model import SavedModel
from runner.runtime.static_shapes import StaticRuntime, open_for_serving
from runner.serve.settings import ModelSettings

MOST_SAMPLES = 60 * 16_000  # of a clip. An encoder needs about 10 MB for each second
SECONDS_BETWEEN_RELEASES = 2


class TooLargeError(UserError):
    """A request is past one of the server's limits."""


@dataclass(frozen=True)
class Scored:
    """What the model gives for one row."""

    logits: np.ndarray
    tokens: int
    is_truncated: bool


def serving_of(predictor_class: type[Predictor]) -> Serving:
    """Raises UserError for a task that this server does not take."""
    if predictor_class.generates:
        raise UserError(
            "This server does not generate text. Load the model's folder with OpenVINO GenAI: "
            "openvino_genai.LLMPipeline(MODEL_FOLDER, 'CPU')."
        )
    if predictor_class.serving is None:
        raise UserError(f"{predictor_class.__name__} has no `serving`, so it cannot be served.")
    return predictor_class.serving


class ServedModel:
    """Only one thread may call `run`. Any thread may use the predictor to read and decode rows."""

    def __init__(
        self,
        saved: SavedModel,
        settings: ModelSettings,
        *,
        precision: str | None = None,
        threads: int | None = None,
    ) -> None:
        serving = serving_of(settings.predictor_class)
        self.name, self.kind = settings.name, serving.kind
        self.gives_answers = serving.kind in ("transcriber", "other")  # in place of logits
        self.takes_files = serving.cell_type == "binary"
        if settings.role and self.kind != "embedding":
            raise UserError("--role chooses an embedder's prompt, and this model is no embedder.")
        options, runtime = stored_settings(
            saved, role=settings.role, precision=precision, threads=threads
        )
        checkpoint = saved.as_checkpoint(settings.trust_remote_code, with_digest=False)
        self.predictor = predictor = settings.predictor_class(checkpoint, options)
        predictor.suit_batches_to(saved)
        open_graph = partial(open_for_serving, checkpoint.config, only_if_equal=True)
        self._engine = predictor.open(saved, runtime, open_graph)
        self.batch_tokens = 0  # the most in a padded batch
        if isinstance(self._engine, StaticRuntime) and self._engine.pads_rows:
            predictor.group_rows = self._engine.shapes.group_rows
            self.batch_tokens = self._engine.shapes.call_tokens[-1]
        self.precision = self._engine.precision
        self.notes = predictor.serving_notes()
        self._weights, self._released = MappedWeights(), time.monotonic()
        self._warm_up()
        release_freed_memory()

    def run(self, rows: Sequence[Any]) -> Sequence[Scored] | Sequence[Answer]:
        """Takes rows from `read_row`."""
        try:
            return self._answers(rows) if self.gives_answers else self._scores(rows)
        finally:
            self._weights.release_if_grown()
            if time.monotonic() - self._released > SECONDS_BETWEEN_RELEASES:
                release_freed_memory()
                self._released = time.monotonic()

    def _answers(self, rows: Sequence[Any]) -> list[Answer]:
        return list(self.predictor.answer(self._engine, rows, self.predictor.batch_size))

    def _scores(self, rows: Sequence[Any]) -> list[Scored]:
        predictor = self.predictor
        encoded = predictor.encode(rows)
        truncated = set(encoded.cut_rows) if isinstance(encoded, TokenizedRows) else set()
        examples = list(encoded)
        longest = max(example.length for example in examples)
        if predictor.length_unit == "samples" and longest > MOST_SAMPLES:
            raise TooLargeError(
                f"A clip has {longest:,} samples at the model's rate, and the limit is "
                f"{MOST_SAMPLES:,}. Split it."
            )
        # Files run singly: a batch of them gains little, and each size keeps its own buffers.
        batch_size = 1 if self.takes_files else predictor.batch_size
        logits = predictor.logits(self._engine, examples, batch_size)
        return [
            Scored(logits[row], example.length, is_truncated=row in truncated)
            for row, example in enumerate(examples)
        ]

    def _warm_up(self) -> None:
        """Spares the first client the runtime's first call."""
        for row in () if self.takes_files else ("a", ["a", "a"]):
            with suppress(UserError):  # the model takes the other number of texts
                self.run([self.predictor.read_row(row)])
                return
