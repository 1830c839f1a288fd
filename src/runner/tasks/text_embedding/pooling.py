"""What an embedder does after its encoder: pooling, dense layers and normalization.

Each function takes torch's tensors or NumPy's arrays, so that a served model need not import torch.
"""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from runner.plugins import Tensor
from runner.runtime.ports import library_of
from runner.tasks.text_embedding.pooling_weights import load_weighted_layer

Layer = Callable[[Tensor], Tensor]
# As config.json spelled the modes before it had `pooling_mode`, in the order in which they join.
MODE_FLAGS = {
    "cls_token": "cls",
    "max_tokens": "max",
    "mean_tokens": "mean",
    "mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "weightedmean_tokens": "weightedmean",
    "lasttoken": "lasttoken",
}
VECTOR = "sentence_embedding"


def pooling_modes(config: Mapping[str, Any]) -> list[str]:
    flagged = [mode for flag, mode in MODE_FLAGS.items() if config.get(f"pooling_mode_{flag}")]
    modes = config.get("pooling_mode") or flagged or "mean"
    modes = [modes] if isinstance(modes, str) else list(modes)
    if unknown := set(modes) - set(MODE_FLAGS.values()):
        raise ValueError(f"it has the pooling mode {min(unknown)}")
    return modes


def pool(mode: str, states: Tensor, mask: Tensor, counted: Tensor) -> Tensor:
    """Pools rows that are padded on the right. `counted` is their mask without a prompt."""
    library = library_of(states)
    if mode in ("cls", "lasttoken"):
        places = counted.argmax(1) if mode == "cls" else mask.sum(1) - 1
        return states[library.arange(len(states)), places]
    if mode == "max":
        return library.amax(library.where(counted[..., None] == 0, -np.inf, states), 1)
    weights = counted * mask.cumsum(1) if mode == "weightedmean" else counted
    weights = library.asarray(weights, dtype=states.dtype)
    total = weights.sum(1)[:, None].clip(min=1e-9)
    divisor = total**0.5 if mode == "mean_sqrt_len_tokens" else total
    return library.einsum("rt,rtf->rf", weights, states) / divisor


def _normalize(vectors: Tensor) -> Tensor:
    norms = library_of(vectors).linalg.vector_norm(vectors, axis=-1, keepdims=True)
    return vectors / norms.clip(min=1e-12)


def load_layer(kind: str, folder: Path, config: Mapping[str, Any]) -> Layer | None:
    """Returns a module that follows the pooling, or None if this kind is not supported."""
    if {config.get(f"module_{end}_name") or VECTOR for end in ("input", "output")} != {VECTOR}:
        return None
    match kind:
        case "Normalize":
            return _normalize
        case "Dropout":
            return lambda vectors: vectors
        case "Dense" | "LayerNorm":
            return load_weighted_layer(kind, folder, config)
    return None
