"""The teacher's outputs for a batch: computed once and read from disk, where they fit."""

import copy
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from runner import digests
from runner.training.batching import chunks
from runner.training.hooks import Training

LOGITS_FILE = "logits.npy"
HIDDEN_FILE = "hidden.bf16"
# bf16 has f32's range, so no outlier overflows.
HIDDEN_TYPE = torch.bfloat16

# Rows -> their logits, and the hidden states of their tokens, one row after another.
Teacher = Callable[[Sequence[int]], tuple[torch.Tensor, torch.Tensor]]


def hidden_states(
    outputs: Any, inputs: Mapping[str, torch.Tensor], layers: Sequence[int]
) -> torch.Tensor:
    """[token, layer, feature], without the padding."""
    is_token = inputs["attention_mask"].bool()
    if not layers:
        return torch.empty(int(is_token.sum()), 0, 0)
    return torch.stack([outputs.hidden_states[layer][is_token] for layer in layers], dim=1)


def open_teacher(training: Training, layers: Sequence[int], max_bytes: float) -> Teacher:
    """The teacher is the network as it is now, before the first step."""
    stored = StoredTeacher(training, layers)
    if stored.size > max_bytes:
        training.reporter.note(
            f"The teacher's outputs would take {stored.size / 1e9:.1f} GB, more than "
            "algorithm.max_stored_gb, so it runs in every step."
        )
        return _live_teacher(copy.deepcopy(training.network), training, layers)
    stored.fill()
    return stored


class StoredTeacher:
    def __init__(self, training: Training, layers: Sequence[int]) -> None:
        self._training, self._layers = training, layers
        self._lengths = [example.length for example in training.examples]
        self._token_shape = (len(layers), training.network.config.hidden_size)
        token_bytes = int(np.prod(self._token_shape)) * HIDDEN_TYPE.itemsize
        self._offsets = [0, *(np.cumsum(self._lengths) * token_bytes).tolist()]
        self.size = self._offsets[-1]

    def fill(self) -> None:
        shaped_by = {
            "examples": digests.of_examples(self._training.examples),
            "layers": list(self._layers),
            "code": digests.of_code(__name__),
        }
        with self._training.reporter.phase("teacher"):
            self._folder = self._training.stored("teacher", shaped_by, self._write)
        self._logits = torch.from_numpy(np.load(self._folder / LOGITS_FILE))

    def __call__(self, rows: Sequence[int]) -> tuple[torch.Tensor, torch.Tensor]:
        # Read, not mapped: mapped pages would count as gigabytes of the job's memory.
        content = bytearray()
        with (self._folder / HIDDEN_FILE).open("rb") as file:
            for row in rows:
                file.seek(self._offsets[row])
                content += file.read(self._offsets[row + 1] - self._offsets[row])
        hidden = torch.empty(0)
        if content:
            hidden = torch.frombuffer(content, dtype=HIDDEN_TYPE).view(-1, *self._token_shape)
        device = self._training.device
        return self._logits[list(rows)].to(device), hidden.to(device)

    def _write(self, folder: Path) -> None:
        training, lengths = self._training, self._lengths
        teacher = _live_teacher(training.network, training, self._layers)
        batches = chunks(sorted(range(len(lengths)), key=lengths.__getitem__), 32)
        logits: dict[int, torch.Tensor] = {}
        tokens, done = sum(lengths), 0
        with (folder / HIDDEN_FILE).open("wb") as file:
            for rows in batches:
                batch_logits, hidden = teacher(rows)
                logits.update(zip(rows, batch_logits.cpu(), strict=True))
                sizes = [lengths[row] for row in rows]
                for row, states in zip(rows, hidden.cpu().split(sizes), strict=True):
                    file.seek(self._offsets[row])
                    file.write(states.flatten().view(torch.int16).numpy().tobytes())
                done += sum(sizes)
                training.reporter.progress("Running the teacher", done, tokens)
        np.save(folder / LOGITS_FILE, torch.stack([logits[row] for row in sorted(logits)]).numpy())


def _live_teacher(network: Any, training: Training, layers: Sequence[int]) -> Teacher:
    network.eval()

    def teach(rows: Sequence[int]) -> tuple[torch.Tensor, torch.Tensor]:
        inputs = training.inputs(rows)
        with torch.no_grad(), training.autocast():
            outputs = network(**inputs, output_hidden_states=bool(layers))
        return outputs.logits.float(), hidden_states(outputs, inputs, layers).to(HIDDEN_TYPE)

    return teach
