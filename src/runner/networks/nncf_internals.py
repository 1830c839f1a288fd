"""Every use of NNCF's private API. tests/networks/test_nncf_internals.py covers each one."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Sized
from contextlib import AbstractContextManager, contextmanager
from copy import deepcopy
from types import SimpleNamespace
from typing import Any

import torch
from nncf.common.logging.track_progress import track
from nncf.common.quantization.structs import QuantizationScheme
from nncf.quantization.algorithms.min_max.algorithm import MinMaxQuantization
from nncf.quantization.algorithms.weight_compression.lora_correction import LoraCorrectionAlgorithm
from nncf.quantization.algorithms.weight_compression.scale_estimation import ScaleEstimation
from nncf.torch.function_hook.hook_executor_mode import FunctionHookMode
from nncf.torch.function_hook.hook_storage import HookStorage, decode_hook_name
from nncf.torch.function_hook.wrapper import get_hook_storage, wrap_model
from nncf.torch.quantization import layers, quantize_functions

from runner.networks import fake_quantize

DECOMPRESSORS = {
    "int8_asym": layers.INT8AsymmetricWeightsDecompressor,
    "int8_sym": layers.INT8SymmetricWeightsDecompressor,
    "int4_asym": layers.INT4AsymmetricWeightsDecompressor,
    "int4_sym": layers.INT4SymmetricWeightsDecompressor,
}
PACKED_SHAPES = ("compressed_weight_shape", "result_shape", "zero_point_shape")

Watch = Callable[[str, Iterable[Any], int | None], Iterator[Any]]  # description, items, how many


def use_plain_kernels() -> None:
    """Replaces NNCF's kernels, whose compilation can time out and leave a stale lock."""
    kernels = {
        "Quantize_forward": fake_quantize.forward,
        "Quantize_backward": fake_quantize.backward,
    }
    for name in ("QuantizedFunctionsCPU", "QuantizedFunctionsCUDA"):
        getattr(quantize_functions, name)  # raises if it has moved
        setattr(quantize_functions, name, SimpleNamespace(get=kernels.__getitem__))
    vars(quantize_functions)["RQ"]  # those of the LoRA quantizers, which need a compiler too
    quantize_functions.RQ = SimpleNamespace(**kernels)


def lora_quantizer(
    low: torch.Tensor, width: torch.Tensor, shape: Sequence[int], groups: Sequence[int], rank: int
) -> Any:
    """Returns NNCF's 4-bit quantizer with adapters, for a weight that is rounded as `groups`."""
    use_plain_kernels()
    rounding = layers.PTQuantizerSpec(
        num_bits=4,
        mode=QuantizationScheme.ASYMMETRIC_LORA,
        signedness_to_force=True,
        narrow_range=False,
        half_range=False,
        scale_shape=tuple(low.shape),
        logarithm_scale=False,
    )
    adapters = layers.PTLoraSpec(rank, orig_weight_shape=list(shape), weight_shape=list(groups))
    quantizer = layers.AsymmetricLoraQuantizer(rounding, adapters).float()
    quantizer.input_low.data, quantizer.input_range.data = low, width
    return quantizer


def locate(place: str) -> tuple[str, int | None]:
    """Returns a quantizer's node or model input, and its argument's index (None: the output)."""
    side, node, port = decode_hook_name(place)
    return node, port if side == "pre_hooks" else None


def named_hooks(network: torch.nn.Module) -> list[tuple[str, torch.nn.Module]]:
    return list(get_hook_storage(network).named_hooks(remove_duplicate=False))


def insert_hook(network: torch.nn.Module, place: str, hook: torch.nn.Module) -> None:
    get_hook_storage(wrap_model(network)).insert_hook_by_name(place, hook)


def hook_input(network: torch.nn.Module, node: str, port: int, hook: torch.nn.Module) -> None:
    get_hook_storage(wrap_model(network)).register_pre_function_hook(node, port, hook)


def describe_weight_hook(hook: torch.nn.Module) -> dict[str, Any] | None:
    """Describes a weight decompressor or a scale as JSON. Returns None for any other hook."""
    if isinstance(hook, layers.SQMultiply):
        return {"kind": "scale", "shape": list(hook.scale.shape)}
    kind = next((kind for kind, cls in DECOMPRESSORS.items() if type(hook) is cls), None)
    shapes = {name: list(shape) for name in PACKED_SHAPES if (shape := getattr(hook, name, None))}
    return {"kind": kind, **shapes} if kind else None


def weight_hook(entry: Mapping[str, Any], state: Mapping[str, torch.Tensor], path: str) -> Any:
    """Builds a hook of the right shapes, whose values still have to be loaded."""
    if entry["kind"] == "scale":
        return layers.SQMultiply(entry["shape"])
    shapes = {name: tuple(entry[name]) for name in PACKED_SHAPES if name in entry}
    tensors = [state[f"{path}._scale"]]
    if (packed := state.get(f"{path}._zero_point")) is not None:
        tensors.append(packed.new_zeros(shapes.pop("zero_point_shape", packed.shape)))
    return DECOMPRESSORS[entry["kind"]](*tensors, **shapes, result_dtype=torch.float32).float()


def trace_calls(
    network: torch.nn.Module, inputs: Mapping[str, torch.Tensor]
) -> list[tuple[torch.nn.Module, str, str]]:
    """Returns the module, the function and NNCF's name for each call in a forward pass."""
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


@contextmanager
def watched_steps(
    watch: Watch, within: Callable[[str], AbstractContextManager[None]]
) -> Iterator[None]:
    """Within this, each loop that NNCF would draw a bar for goes through `watch`.

    The steps that run inside another's loop, and have no bar, run `within` their own names.
    """
    originals = (track.__iter__, LoraCorrectionAlgorithm.calculate_adapters)
    estimate = ScaleEstimation.calculate_quantization_params

    def iterate(bar: Any) -> Iterator[Any]:
        total = len(bar.sequence) if isinstance(bar.sequence, Sized) else bar.total
        return watch(bar.description, bar.sequence, total)

    def named(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
        def call(*arguments: Any, **options: Any) -> Any:
            with within(name):
                return function(*arguments, **options)

        return call

    track.__iter__ = iterate
    LoraCorrectionAlgorithm.calculate_adapters = named("lora_correction", originals[1])
    ScaleEstimation.calculate_quantization_params = staticmethod(
        named("scale_estimation", estimate)
    )
    try:
        yield
    finally:
        track.__iter__, LoraCorrectionAlgorithm.calculate_adapters = originals
        ScaleEstimation.calculate_quantization_params = staticmethod(estimate)
