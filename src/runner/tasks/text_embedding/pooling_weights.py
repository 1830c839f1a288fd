"""The modules after an embedder's pooling that have weights, and so need torch."""

from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn import functional

Layer = Callable[[Tensor], Tensor]


def load_weighted_layer(kind: str, folder: Path, config: Mapping[str, Any]) -> Callable[[Any], Any]:
    """Returns a Dense or a LayerNorm module, which gives an array for an array."""
    state = _load_state(folder)
    if kind == "Dense":
        layer = partial(_dense, state, _activation(config), config)
    else:
        layer = partial(_layer_norm, state)

    def apply(vectors: Any) -> Any:
        if isinstance(vectors, Tensor):
            return layer(vectors)
        return layer(torch.from_numpy(vectors)).numpy()

    return apply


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
