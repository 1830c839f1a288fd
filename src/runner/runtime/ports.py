"""Fits a task's batch to the inputs that a saved model has."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from runner.plugins import Inputs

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


def task_outputs(names: Sequence[str], outputs: Sequence[np.ndarray]) -> np.ndarray:
    """Returns the outputs besides the KV cache. Several are stacked along a new last axis."""
    if POOLED in names:
        return np.asarray(outputs[names.index(POOLED)])
    found = [one for name, one in zip(names, outputs, strict=True) if not name.startswith(PRESENT)]
    return np.asarray(found[0]) if len(found) == 1 else np.stack(found, -1)


def output_name(names: Iterable[str]) -> str:
    """Picks one of an IR output's names, so that the KV cache is always recognised."""
    return min(names, key=lambda name: (not name.startswith((PRESENT, POOLED)), name), default="")
