"""What an embedder does after its encoder: pooling, dense layers and normalization."""

from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn import functional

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
    if mode in ("cls", "lasttoken"):
        places = counted.argmax(1) if mode == "cls" else mask.sum(1) - 1
        return states[torch.arange(len(states)), places]
    if mode == "max":
        return states.masked_fill(counted[..., None] == 0, -torch.inf).amax(1)
    weights = (counted * mask.cumsum(1) if mode == "weightedmean" else counted).to(states.dtype)
    total = weights.sum(1, keepdim=True).clamp(min=1e-9)
    divisor = total.sqrt() if mode == "mean_sqrt_len_tokens" else total
    return (weights[:, None] @ states)[:, 0] / divisor


def load_layer(kind: str, folder: Path, config: Mapping[str, Any]) -> Layer | None:
    """Returns a module that follows the pooling, or None if this kind is not supported."""
    if {config.get(f"module_{end}_name") or VECTOR for end in ("input", "output")} != {VECTOR}:
        return None
    match kind:
        case "Normalize":
            return partial(functional.normalize, dim=-1)
        case "Dropout":
            return nn.Identity()
        case "Dense":
            return partial(_dense, _load_state(folder), _activation(config), config)
        case "LayerNorm":
            return partial(_layer_norm, _load_state(folder))
    return None


def _dense(
    state: Mapping[str, Tensor], activation: Layer, config: Mapping[str, Any], vectors: Tensor
) -> Tensor:
    own = {name: tensor.to(vectors) for name, tensor in state.items()}
    result = activation(functional.linear(vectors, own["linear.weight"], own.get("linear.bias")))
    if "residual.weight" in own:
        return result + functional.linear(vectors, own["residual.weight"])
    return result + vectors if config.get("use_residual") else result


def _layer_norm(state: Mapping[str, Tensor], vectors: Tensor) -> Tensor:
    weight, bias = (state[f"norm.{name}"].to(vectors) for name in ("weight", "bias"))
    return functional.layer_norm(vectors, weight.shape, weight, bias)


def _activation(config: Mapping[str, Any]) -> Layer:
    """Only torch's own classes are taken, so a checkpoint cannot make the job run other code."""
    path = config.get("activation_function", "torch.nn.Tanh")
    name = path.rpartition(".")[2]
    if not path.startswith("torch.nn.") or name not in ("Identity", *nn.modules.activation.__all__):
        raise ValueError(f"it has the activation {path}")
    activation: Layer = getattr(nn, name)()
    if list(activation.parameters()):  # type: ignore[attr-defined]
        raise ValueError(f"its activation {name} has weights")
    return activation


def _load_state(folder: Path) -> dict[str, Tensor]:
    if (file := folder / "model.safetensors").exists():
        return load_file(file)
    return dict(torch.load(folder / "pytorch_model.bin", "cpu", weights_only=True))
