"""Checks that a converted model computes what the model that it came from did."""

import hashlib
import json
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np

from runner.config import GateConfig
from runner.core import digests
from runner.plugins import Example, Outputs, TaskModel
from runner.runtime.ports import require_finite

GAP_FILE = "gaps.json"
EXPECTED_FILE = "probe_logits.npz"
# A share of the largest logit.
EXPORT_TOLERANCE = 0.001
# From one runtime's quantizers to another's. A value on the edge of an int8 step may round
# either way, and later layers spread that. docs/outputs.md says what this limit can catch.
QUANTIZED_EXPORT_TOLERANCE = 0.15
Logits = Sequence[np.ndarray]


@dataclass(frozen=True)
class Gap:
    absolute: float
    relative: float  # as a share of the largest logit
    crosses_quantizers: bool = False  # the two sides round activations with different kernels

    @classmethod
    def between(cls, expected: Logits, found: Logits, crosses_quantizers: bool = False) -> "Gap":
        reference, other = (np.concatenate(one, axis=None) for one in (expected, found))
        require_finite(reference)
        require_finite(other)
        absolute, largest = float(np.abs(reference - other).max()), float(np.abs(reference).max())
        return cls(absolute, absolute / max(largest, 1e-12), crosses_quantizers)

    def tolerance(self, gate: GateConfig) -> float:
        usual = QUANTIZED_EXPORT_TOLERANCE if self.crosses_quantizers else EXPORT_TOLERANCE
        return gate.export_tolerance or usual


def save_gaps(gaps: Sequence[Gap], folder: Path) -> None:
    (folder / GAP_FILE).write_text(json.dumps(list(map(asdict, gaps))))


def load_gaps(folder: Path) -> list[Gap]:
    return [Gap(**values) for values in json.loads((folder / GAP_FILE).read_text())]


class Probes:
    """Batches of 1 and 4 rows at several lengths, on which two forms of a model are compared."""

    def __init__(self, model: TaskModel, *, real: bool = False) -> None:
        """`real` takes them from the training rows.

        A quantized model's ranges do not suit synthetic inputs, on which one value that rounds
        the other way can move the logits as far as a wrong export would.
        """
        predictor = self._predictor = model.predictor
        if real:
            rows = _real_rows(model)
            batches = (*([row] for row in rows[1::2]), rows[:8:2], rows[8::2])
            self.batches = list(map(predictor.collate, batches))
        else:
            self.batches = [
                predictor.synthetic_inputs(batch_size, length, padded=True)
                for batch_size in (1, 4)
                for length in predictor.probe_lengths
            ]

    def comparable(self, outputs: Iterable[Outputs]) -> list[np.ndarray]:
        """Returns what is compared of each batch's outputs."""
        pairs = zip(outputs, self.batches, strict=True)
        return [self._predictor.comparable(found, inputs) for found, inputs in pairs]

    def digest(self) -> str:
        """A cached stage's expected logits hold only for the probes that gave them."""
        arrays = (array for batch in self.batches for array in batch.values())
        return digests.of_values([hashlib.sha256(array.tobytes()).hexdigest() for array in arrays])


def _real_rows(model: TaskModel) -> list[Example]:
    """Returns 16 training rows, from the shortest to the longest."""
    examples = model.train_examples
    by_length = np.argsort([example.length for example in examples], kind="stable")
    return [examples[int(by_length[int(place)])] for place in np.linspace(0, len(examples) - 1, 16)]


def save_expected(logits: Sequence[np.ndarray], folder: Path) -> None:
    np.savez(folder / EXPECTED_FILE, *logits)


def load_expected(folder: Path) -> list[np.ndarray]:
    with np.load(folder / EXPECTED_FILE) as arrays:
        return list(arrays.values())
