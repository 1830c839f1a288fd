"""Every use of NNCF's private torch API. tests/models/test_nncf_internals.py covers each one."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from copy import deepcopy
from types import SimpleNamespace
from typing import Any

import torch
from nncf.common.quantization.structs import QuantizationScheme
from nncf.quantization.algorithms.min_max.algorithm import MinMaxQuantization
from nncf.torch.function_hook.hook_executor_mode import FunctionHookMode
from nncf.torch.function_hook.hook_storage import HookStorage, decode_hook_name
from nncf.torch.function_hook.wrapper import get_hook_storage, wrap_model
from nncf.torch.quantization import layers, quantize_functions

from runner.models import fake_quantize

DECOMPRESSORS = {
    "int8_asym": layers.INT8AsymmetricWeightsDecompressor,
    "int8_sym": layers.INT8SymmetricWeightsDecompressor,
}


def use_plain_kernels() -> None:
    """NNCF would compile its own at first use, which can time out and leave a stale lock."""
    kernels = {
        "Quantize_forward": fake_quantize.forward,
        "Quantize_backward": fake_quantize.backward,
    }
    for name in ("QuantizedFunctionsCPU", "QuantizedFunctionsCUDA"):
        getattr(quantize_functions, name)  # raises if it has moved
        setattr(quantize_functions, name, SimpleNamespace(get=kernels.__getitem__))


def locate(place: str) -> tuple[str, int | None]:
    """A quantizer's node or model input, and which argument it takes. None: it takes the output."""
    side, node, port = decode_hook_name(place)
    return node, port if side == "pre_hooks" else None


def named_hooks(network: torch.nn.Module) -> list[tuple[str, torch.nn.Module]]:
    return list(get_hook_storage(network).named_hooks(remove_duplicate=False))


def insert_hook(network: torch.nn.Module, place: str, hook: torch.nn.Module) -> None:
    get_hook_storage(wrap_model(network)).insert_hook_by_name(place, hook)


def hook_first_input(network: torch.nn.Module, node: str, hook: torch.nn.Module) -> None:
    get_hook_storage(wrap_model(network)).register_pre_function_hook(node, 0, hook)


def decompressor_kind(hook: torch.nn.Module) -> str | None:
    return next((kind for kind, cls in DECOMPRESSORS.items() if type(hook) is cls), None)


def decompressor(kind: str, state: Mapping[str, torch.Tensor], path: str) -> Any:
    buffers = (state.get(f"{path}.{name}") for name in ("_scale", "_zero_point"))
    tensors = [tensor for tensor in buffers if tensor is not None]
    return DECOMPRESSORS[kind](*tensors, result_dtype=torch.float32).float()


def trace_calls(
    network: torch.nn.Module, inputs: Mapping[str, torch.Tensor]
) -> list[tuple[torch.nn.Module, str, str]]:
    """For each call in a forward pass: its module, its function, and NNCF's name for it."""
    calls = []

    class Recorder(FunctionHookMode):
        def get_next_op_call_name(self, function: str) -> str:
            node = str(super().get_next_op_call_name(function))
            calls.append((self.module_call_stack[-1], function, node))
            return node

    with torch.no_grad(), Recorder(network, HookStorage()):
        type(network).forward(network, **inputs)  # past NNCF's wrapper, if it has one
    return calls


@contextmanager
def activation_modes(modes: Mapping[str, str]) -> Iterator[None]:
    """Within this, `nncf.quantize` gives the inputs of each of these nodes its own mode."""
    original = MinMaxQuantization._apply_model_type_pass

    def with_modes(algorithm: Any, model_type: Any, setup: Any, graph: Any) -> None:
        original(algorithm, model_type, setup, graph)
        for node, mode in modes.items():
            for point in setup.quantization_points.values():
                feeds_it = node in point.directly_quantized_operator_node_names
                if feeds_it and point.is_activation_quantization_point():
                    point.qconfig = deepcopy(point.qconfig)
                    point.qconfig.mode = QuantizationScheme(mode)

    MinMaxQuantization._apply_model_type_pass = with_modes
    try:
        yield
    finally:
        MinMaxQuantization._apply_model_type_pass = original
