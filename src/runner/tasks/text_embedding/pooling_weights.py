"""The modules after an embedder's pooling that have weights. They take arrays or tensors."""

import math
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from runner.checkpoints.arrays import read_arrays
from runner.plugins import Tensor
from runner.runtime.ports import library_of

Layer = Callable[[Tensor], Tensor]
LAYER_NORM_EPSILON = 1e-5


def _sigmoid(values: Tensor) -> Tensor:
    return (1 + library_of(values).tanh(values / 2)) / 2


def _softplus(values: Tensor) -> Tensor:
    library = library_of(values)
    return library.logaddexp(values, library.zeros_like(values))


def _gelu(values: Tensor) -> Tensor:
    if isinstance(values, np.ndarray):
        erf = np.vectorize(math.erf, [values.dtype])
    else:
        erf = library_of(values).erf
    return values * (1 + erf(values / 2**0.5)) / 2


# By their classes' names in torch.nn, with those classes' default settings.
ACTIVATIONS: dict[str, Layer] = {
    "Identity": lambda values: values,
    "Tanh": lambda values: library_of(values).tanh(values),
    "ReLU": lambda values: values.clip(min=0),
    "LeakyReLU": lambda values: values.clip(min=0) + 0.01 * values.clip(max=0),
    "ELU": lambda values: values.clip(min=0) + library_of(values).expm1(values.clip(max=0)),
    "Sigmoid": _sigmoid,
    "SiLU": lambda values: values * _sigmoid(values),
    "Softplus": _softplus,
    "Mish": lambda values: values * library_of(values).tanh(_softplus(values)),
    "GELU": _gelu,
}


def load_weighted_layer(kind: str, folder: Path, config: Mapping[str, Any]) -> Layer:
    """Returns a Dense or a LayerNorm module."""
    file = folder / "model.safetensors"
    weights = read_arrays(file if file.exists() else folder / "pytorch_model.bin")
    if kind == "Dense":
        return partial(_dense, weights, _activation(config), bool(config.get("use_residual")))
    return partial(_layer_norm, weights)


def _dense(
    weights: Mapping[str, np.ndarray], activation: Layer, has_residual: bool, vectors: Tensor
) -> Tensor:
    result = _product(vectors, weights["linear.weight"])
    if "linear.bias" in weights:
        result = result + _like(vectors, weights["linear.bias"])
    result = activation(result)
    if "residual.weight" in weights:
        return result + _product(vectors, weights["residual.weight"])
    return result + vectors if has_residual else result


def _layer_norm(weights: Mapping[str, np.ndarray], vectors: Tensor) -> Tensor:
    centred = vectors - vectors.mean(-1)[:, None]
    deviation = ((centred**2).mean(-1)[:, None] + LAYER_NORM_EPSILON) ** 0.5
    scaled = centred / deviation * _like(vectors, weights["norm.weight"])
    return scaled + _like(vectors, weights["norm.bias"])


def _product(vectors: Tensor, weight: np.ndarray) -> Tensor:
    # Not NumPy's matmul, whose idle threads spin and would slow the runtime's next call.
    return library_of(vectors).einsum("ri,oi->ro", vectors, _like(vectors, weight))


def _like(vectors: Tensor, weight: np.ndarray) -> Tensor:
    return library_of(vectors).asarray(weight, dtype=vectors.dtype, device=vectors.device)


def _activation(config: Mapping[str, Any]) -> Layer:
    path = config.get("activation_function", "torch.nn.Tanh")
    name = path.rpartition(".")[2]
    if not path.startswith("torch.nn.") or name not in ACTIVATIONS:
        raise ValueError(f"it has the activation {path}, and not one of {', '.join(ACTIVATIONS)}")
    return ACTIVATIONS[name]
