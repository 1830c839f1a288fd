"""Runs an int8 model where the CPU's own kernels cannot be trusted with it.

Without VNNI, x86 adds pairs of int8 products in 16 bits, where they can saturate. With AMX,
OpenVINO can crash on an int8 convolution.
"""

from collections.abc import Sequence

import numpy as np
import openvino as ov
from openvino import opset13 as ops

from runner.core import hardware
from runner.measure.graph import WEIGHT_TYPES, constants_of, owners
from runner.plugins import Inputs, Outputs
from runner.runtime.openvino import EXACT, Runtime

CONVOLUTIONS = ("Convolution", "GroupConvolution")
PRODUCTS = ("MatMul", "ScaledDotProductAttention")


def ideal_runtime(model: ov.Model) -> Runtime:
    """Opens the model in f32, computing as a CPU does whose int8 sums do not saturate."""
    return Runtime(in_float_arithmetic(model) if avoids_int8_kernels(model) else model, EXACT)


def avoids_int8_kernels(model: ov.Model) -> bool:
    if hardware.cpu_has_amx():
        return bool(int8_convolutions(model))
    return hardware.cpu_is_x86_without_vnni() and can_saturate(model)


def ideal_outputs(model: ov.Model, batches: Sequence[Inputs]) -> list[Outputs]:
    return list(map(ideal_runtime(model).outputs, batches))


def int8_convolutions(model: ov.Model) -> list[ov.Node]:
    nodes = model.get_ordered_ops()
    if not any(op.get_type_name() == "FakeQuantize" for op in nodes):
        return []
    weights = constants_of(nodes, WEIGHT_TYPES["int8"])
    weighted = {layer.get_name() for constant in weights for layer in owners(constant)}
    return [op for op in nodes if op.get_type_name() in CONVOLUTIONS and op.get_name() in weighted]


def can_saturate(model: ov.Model) -> bool:
    """Whether a product has two factors of more than 7 bits, be they weights or activations."""
    nodes = model.get_ops()
    if not any(op.get_type_name() == "FakeQuantize" for op in nodes):
        return False
    factors = (op.input_value(1).get_node() for op in nodes if op.get_type_name() in PRODUCTS)
    return any(map(_is_quantized_activation, factors)) or any(
        abs(op.get_data().astype("i2")).max() > 64
        for op in constants_of(nodes, WEIGHT_TYPES["int8"])
        if any(layer.get_type_name() != "Gather" for layer in owners(op))
    )


def in_float_arithmetic(model: ov.Model) -> ov.Model:
    """Returns a copy that rounds as the model does, but runs without int8 kernels."""
    copy = model.clone()
    for op in copy.get_ordered_ops():
        if op.get_type_name() == "FakeQuantize":
            low, high, out_low, out_high = (v.get_node().get_data() for v in op.input_values()[1:])
            steps = op.get_levels() - 1
            clipped = ops.minimum(ops.maximum(op.input_value(0), low.copy()), high.copy())
            level = ops.multiply(ops.subtract(clipped, low.copy()), steps / (high - low))
            scaled = ops.multiply(ops.round(level, "half_to_even"), (out_high - out_low) / steps)
            op.output(0).replace(ops.add(scaled, out_low.copy()).output(0))
        elif op.get_type_name() == "Convolution" and (kernel := _int8_kernel(op)) is not None:
            # OpenVINO turns a float convolution with int8 weights into a MatMul, at times wrongly.
            op.input(1).replace_source_output(ops.constant(kernel).output(0))
    return copy


def _int8_kernel(convolution: ov.Node) -> np.ndarray | None:
    """Returns a convolution's kernel as floats, if it is stored in int8 with a scale."""
    scaled = convolution.input_value(1).get_node()
    if scaled.get_type_name() != "Multiply":
        return None
    converted, scale = (value.get_node() for value in scaled.input_values())
    if converted.get_type_name() != "Convert" or scale.get_type_name() != "Constant":
        return None
    stored = converted.input_value(0).get_node()
    if stored.get_type_name() != "Constant" or stored.get_element_type() != ov.Type.i8:
        return None
    return np.asarray(stored.get_data() * scale.get_data(), np.float32)


def _is_quantized_activation(op: ov.Node) -> bool:
    while op.get_type_name() in ("Reshape", "Transpose"):
        op = op.input_value(0).get_node()
    return bool(op.get_type_name() == "FakeQuantize")
