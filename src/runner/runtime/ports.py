"""Fits a batch to a graph's inputs, and reads its named outputs."""

import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from runner.core.errors import RunnerError
from runner.plugins import Inputs, Outputs, Tensor

# A stateless decoder's KV cache, as optimum-intel names it: past_key_values.0.key, present.0.key
PAST, PRESENT = "past_key_values", "present"
POOLED = "sentence_embedding"  # optimum-cli exports an embedder with its pooling

Shapes = Mapping[str, Sequence[int | None]]  # by input; None is a dynamic axis


def feed(shapes: Shapes, inputs: Inputs) -> Inputs:
    """Returns just the inputs that the model takes, with an empty KV cache."""
    rows = len(next(iter(inputs.values())))

    def value(name: str) -> np.ndarray:
        if name == "token_type_ids" and name not in inputs:  # tokenizers and IRs disagree on it
            return np.zeros_like(inputs["input_ids"])
        if name == "beam_idx":
            return np.arange(rows, dtype=np.int32)
        if name.startswith(PAST):
            return np.zeros([rows, *(size or 0 for size in shapes[name][1:])], np.float32)
        return inputs[name]

    return {name: value(name) for name in shapes}


def past_from(names: Sequence[str], outputs: Sequence[np.ndarray]) -> Inputs:
    """Turns one call's outputs into the KV cache of the next."""
    return {
        name.replace(PRESENT, PAST, 1): output
        for name, output in zip(names, outputs, strict=True)
        if name.startswith(PRESENT)
    }


def without_cache(names: Sequence[str], outputs: Sequence[np.ndarray]) -> Outputs:
    """Returns the outputs besides the KV cache. One that has no name goes by its place."""
    named = {}
    for place, (name, output) in enumerate(zip(names, outputs, strict=True)):
        if not name.startswith(PRESENT):
            named[name or str(place)] = output
    return named


def stacked(outputs: Mapping[str, Tensor], names: Sequence[str] = ("logits",)) -> Tensor:
    """Returns the one output, or several stacked along a new last axis.

    Another exporter may have named them otherwise, and they then go by their order.
    """
    if all(name in outputs for name in names):
        parts = [outputs[name] for name in names]
    else:
        parts = list(outputs.values())[: len(names)]
    return parts[0] if len(parts) == 1 else library_of(parts[0]).stack(parts, -1)


def library_of(values: Tensor) -> Any:
    """Returns NumPy for an array, and torch for a tensor, whose owner has imported it."""
    return np if isinstance(values, np.ndarray) else sys.modules["torch"]


def require_finite(logits: np.ndarray) -> None:
    if not np.isfinite(logits).all():
        raise RunnerError(
            "The model's outputs are NaN or infinite. Check the checkpoint, and lower the "
            "learning rate if it was trained here."
        )


def output_name(names: Iterable[str]) -> str:
    """Picks one of an IR output's names, so that the KV cache is always recognised."""

    def rank(name: str) -> tuple[bool, bool, str]:
        return not name.startswith((PRESENT, POOLED)), not name[:1].isalpha(), name

    return min(names, key=rank, default="")


def softmax(logits: np.ndarray) -> np.ndarray:
    return np.asarray(np.exp(logits - np.logaddexp.reduce(logits, axis=-1, keepdims=True)))


def sigmoid(logits: np.ndarray) -> np.ndarray:
    return np.asarray(np.exp(-np.logaddexp(0, -logits)))
