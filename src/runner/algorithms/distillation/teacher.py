"""A model's outputs for some rows. A teacher's are computed once and stored, if they fit."""

from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch

from runner.core import digests
from runner.data.batching import chunks, join_batches
from runner.networks.calling import forward, logits_of
from runner.plugins import Example
from runner.training.hooks import Source, Training

INDEX_FILE = "index.npz"
HIDDEN_FILE = "hidden.bf16"
# bf16 has f32's range, so no outlier overflows.
HIDDEN_TYPE = torch.bfloat16

# By layer, then by row: [token, feature], without the padding.
States = list[list[torch.Tensor]]
# Rows -> their logits and hidden states.
Teacher = Callable[[Sequence[int]], tuple[torch.Tensor, States]]


class NetworkOutputs:
    """Runs a network on rows without training it. The network is loaded at first use."""

    def __init__(self, source: Source, examples: Sequence[Example], training: Training) -> None:
        self.source, self.examples, self._training = source, examples, training
        self.layers: list[int] = []  # whose hidden states it gives

    def __call__(self, rows: Sequence[int]) -> tuple[torch.Tensor, States]:
        inputs, outputs = self._run(rows, with_states=bool(self.layers))
        states = [[row.to(HIDDEN_TYPE) for row in layer] for layer in self.states(outputs, rows)]
        return logits_of(self.source.task_model.predictor, outputs, inputs), states

    def states(self, outputs: Any, rows: Sequence[int]) -> States:
        lengths = self.source.task_model.predictor.hidden_lengths(
            [self.examples[row] for row in rows]
        )
        ends: Sequence[int | None] = lengths or [None] * len(rows)
        layers = (_as_tokens(outputs.hidden_states[layer]).unbind() for layer in self.layers)
        return [[row[:end] for row, end in zip(layer, ends, strict=True)] for layer in layers]

    def lengths(self) -> list[int] | None:
        return self.source.task_model.predictor.hidden_lengths(self.examples)

    def token_counts(self) -> list[int]:
        """Returns the first row's number of tokens in each hidden state."""
        states = self._run([0], with_states=True)[1].hidden_states
        return [_as_tokens(layer).shape[1] for layer in states]

    def unload(self) -> None:
        vars(self).pop("_network", None)

    @cached_property
    def _network(self) -> Any:
        return self.source.load().to(self._training.device)

    def _run(self, rows: Sequence[int], *, with_states: bool) -> tuple[Any, Any]:
        """Returns the inputs and the outputs."""
        inputs = self._training.collate(
            self.source.task_model.predictor, [self.examples[row] for row in rows]
        )
        with torch.no_grad(), self._training.autocast():
            return inputs, forward(self._network.eval(), inputs, hidden_states=with_states)


def _as_tokens(states: torch.Tensor) -> torch.Tensor:
    """Flattens a convolutional network's states, which are [row, feature, height, width]."""
    return states.flatten(2).transpose(1, 2) if states.ndim == 4 else states


def open_teacher(live: NetworkOutputs, training: Training, max_bytes: float) -> Teacher:
    lengths = live.lengths() or [1] * len(live.examples)
    first_row = sum(layer[0].nbytes for layer in live([0])[1]) if live.layers else 0
    if (size := first_row * sum(lengths) / lengths[0]) > max_bytes:
        training.reporter.note(
            f"The teacher's outputs would take {size / 1e9:.1f} GB, more than "
            "algorithm.max_stored_gb, so it runs in every step."
        )
        return live
    shaped_by = {
        "network": live.source.key,
        "examples": digests.of_examples(live.examples),
        "layers": live.layers,
        "batch_size": training.settings.batch_size,
    }
    with training.reporter.phase("teacher"):
        folder = training.stored("teacher", shaped_by, lambda to: _write(live, training, to))
    live.unload()
    return StoredTeacher(folder, training.device)


class StoredTeacher:
    def __init__(self, folder: Path, device: torch.device) -> None:
        self._file, self._device = folder / HIDDEN_FILE, device
        with np.load(folder / INDEX_FILE) as index:
            self._logits = torch.from_numpy(index["logits"])
            self._places = index["places"]  # [layer, row, (offset, tokens, features)]

    def __call__(self, rows: Sequence[int]) -> tuple[torch.Tensor, States]:
        # Read, not mapped: mapped pages would count as gigabytes of the job's memory.
        with self._file.open("rb") as file:

            def read(offset: int, tokens: int, features: int) -> torch.Tensor:
                file.seek(offset)
                content = bytearray(file.read(tokens * features * HIDDEN_TYPE.itemsize))
                states = torch.frombuffer(content, dtype=HIDDEN_TYPE).view(tokens, features)
                return states.to(self._device)

            states = [[read(*layer[row].tolist()) for row in rows] for layer in self._places]
        return self._logits[list(rows)].to(self._device), states


def _write(live: NetworkOutputs, training: Training, folder: Path) -> None:
    lengths = [example.length for example in live.examples]
    by_length = sorted(range(len(lengths)), key=lengths.__getitem__)
    batches, logits = chunks(by_length, training.settings.batch_size), []
    places = np.zeros((len(live.layers), len(lengths), 3), dtype=np.int64)
    done, total = 0, sum(lengths)
    with (folder / HIDDEN_FILE).open("wb") as file:
        for rows in batches:
            batch_logits, hidden = live(rows)
            logits.append(batch_logits.cpu().numpy())
            for number, layer in enumerate(hidden):
                for row, states in zip(rows, layer, strict=True):
                    places[number, row] = (file.tell(), *states.shape)
                    file.write(states.cpu().flatten().view(torch.int16).numpy().tobytes())
            done += sum(lengths[row] for row in rows)
            training.reporter.progress("Running the teacher", done, total)
    np.savez(folder / INDEX_FILE, logits=join_batches(batches, logits), places=places)
