"""Lists what a network computes, under every name that a scope may use for it."""

import itertools
import re
from collections import Counter
from dataclasses import replace
from typing import Any

import torch

from runner.models.families import FAMILIES
from runner.models.networks import arguments, device_of, to_device
from runner.plugins import Task
from runner.scopes import ATTENTION, Operation

FUSED = "scaled_dot_product_attention"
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


def list_operations(network: Any, task: Task) -> list[Operation]:
    """Without its quantizers. Leaves the network in evaluation mode."""
    from runner.models.nncf_internals import trace_calls

    batch = task.synthetic_inputs(1, task.probe_lengths[0], padded=False)
    inputs = arguments(network, to_device(batch, device_of(network)))
    paths = {module: path for path, module in network.named_modules()}
    weights = {parameter: name for name, parameter in network.named_parameters()}
    counts = Counter[tuple[str, str]]()
    operations = []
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
            names += (
                ["matmul_0", "matmul_1", "bmm_0", "bmm_1"] if function == FUSED else ["matmul_0"]
            )
        legacy = (f"{scope}/{name}" for scope in _legacy_scopes(network, path) for name in names)
        call = f"{function}_{index}"
        operation = Operation(path, call, frozenset(types), tuple(legacy), node)
        weight: Any = getattr(module, "weight", None)
        if axis is not None and getattr(weight, "ndim", None) == 2:
            operation = replace(operation, weight=weights.get(weight), width=weight.shape[axis])
        operations.append(operation)
    return operations


def _is_attention(module: torch.nn.Module) -> bool:
    return re.search("Attention|Attn", type(module).__name__) is not None


def _legacy_scopes(network: Any, path: str) -> list[str]:
    family = FAMILIES.get(network.config.model_type)
    old_names = family.old_class_names if family else {}
    module, levels = network, [[type(network).__name__]]
    for attribute in filter(None, path.split(".")):
        module = getattr(module, attribute)
        name = type(module).__name__.removeprefix("Parametrized")
        classes = [f"NNCF{name}"] if name in ALWAYS_PREFIXED else [name, *old_names.get(name, ())]
        if name in SOMETIMES_PREFIXED:
            classes.append(f"NNCF{name}")
        levels.append([f"{one}[{attribute}]" for one in classes])
    return ["/".join(parts) for parts in itertools.product(*levels)]
