"""Lists what a network computes, under every name that a scope may use for it."""

import itertools
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import torch

from runner.networks.calling import arguments, device_of, encoder_prefix, family_of, to_device
from runner.plugins import Family
from runner.scopes import ATTENTION, FEATURE_ENCODER, STAYS_FLOAT, Operation

if TYPE_CHECKING:
    from runner.runtime.predictor import Predictor

FUSED = "scaled_dot_product_attention"
FUSED_PARTS = ["matmul_0", "matmul_1", "bmm_0", "bmm_1"]  # as NNCF 2.x saw it
PRODUCTS = ("matmul", "__matmul__", "bmm", FUSED)
# By torch's function: OpenVINO's names for it, and the usual ones.
TYPES = {
    "linear": ("MatMul", "Linear"),
    "addmm": ("MatMul", "Linear"),  # GPT-2's layers
    "matmul": ("MatMul",),
    "__matmul__": ("MatMul",),
    "bmm": ("MatMul",),
    FUSED: ("MatMul", "ScaledDotProductAttention"),
    "conv1d": ("Convolution",),
    "conv2d": ("Convolution",),
    "embedding": ("Gather", "Embedding"),
    "layer_norm": ("MVN", "LayerNorm"),
    "add": ("Add",),
    "add_": ("Add",),
    "mul": ("Multiply",),
    "div": ("Divide",),
    "softmax": ("Softmax",),
    "gelu": ("Gelu",),
}
INPUT_AXES = {"linear": 1, "addmm": 0, "embedding": 1}  # of the weight
LEGACY_FUNCTIONS = {
    "add": "__add__",
    "add_": "__iadd__",
    "sub": "__sub__",
    "mul": "__mul__",
    "div": "__truediv__",
}
ALWAYS_PREFIXED = ("Linear", "Embedding")
# These had the prefix in some releases.
SOMETIMES_PREFIXED = ("Conv1d", "Conv2d", "LayerNorm", "GroupNorm", "BatchNorm2d")


def list_operations(network: Any, predictor: "Predictor") -> list[Operation]:
    """Traces the network without its quantizers, and leaves it in evaluation mode."""
    from runner.networks.nncf_internals import trace_calls

    batch = predictor.synthetic_inputs(1, predictor.probe_lengths[0], padded=False)
    inputs = arguments(network, to_device(batch, device_of(network)))
    paths = {module: path for path, module in network.named_modules()}
    weights = {parameter: name for name, parameter in network.named_parameters()}
    counts = Counter[tuple[str, str]]()
    operations, prefix, family = [], encoder_prefix(network), family_of(network) or Family("", ())
    with torch.random.fork_rng(devices=[]):
        calls = trace_calls(network.eval(), inputs)
    for module, function, node in calls:
        path = paths[module]
        index = counts[path, function]
        counts[path, function] += 1
        types = set(TYPES.get(function, ()))
        axis = INPUT_AXES.get(function)
        if function in PRODUCTS and isinstance(module, torch.nn.Linear):  # as Falcon's are written
            types, axis = set(TYPES["linear"]), INPUT_AXES["linear"]
        names = [f"{LEGACY_FUNCTIONS.get(function, function)}_{index}"]
        if function == FUSED or (function in PRODUCTS and _is_attention(module)):
            types.add(ATTENTION)
            names += FUSED_PARTS if function == FUSED else ["matmul_0"]
        owners = _legacy_scopes(network, path, family.old_class_names)
        legacy = tuple(f"{owner}/{name}" for owner in owners for name in names)
        # As types, so that quantization can name them in a scope.
        within = f"{path.removeprefix(prefix)}.".startswith
        parts = {STAYS_FLOAT: family.stays_float, FEATURE_ENCODER: family.feature_encoder}
        types |= {kind for kind, paths in parts.items() if any(within(f"{p}.") for p in paths)}
        operation = Operation(path, f"{function}_{index}", frozenset(types), legacy, node)
        weight: Any = getattr(module, "weight", None)
        if axis is not None and getattr(weight, "ndim", None) == 2:
            operation = replace(operation, weight=weights.get(weight), width=weight.shape[axis])
        operations.append(operation)
    return operations


def _is_attention(module: torch.nn.Module) -> bool:
    return re.search("Attention|Attn", type(module).__name__) is not None


def _legacy_scopes(network: Any, path: str, old_names: Mapping[str, Sequence[str]]) -> list[str]:
    module, levels = network, [[type(network).__name__]]
    for attribute in filter(None, path.split(".")):
        module = getattr(module, attribute)
        name = type(module).__name__.removeprefix("Parametrized")
        classes = [f"NNCF{name}"] if name in ALWAYS_PREFIXED else [name, *old_names.get(name, ())]
        if name in SOMETIMES_PREFIXED:
            classes.append(f"NNCF{name}")
        levels.append([f"{one}[{attribute}]" for one in classes])
    return ["/".join(parts) for parts in itertools.product(*levels)]
