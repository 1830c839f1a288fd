"""Rewrites an IR's int8 linear layers as 1x1 convolutions, which compute the same.

On x86 without VNNI, OpenVINO runs an int8 MatMul through a generic routine that can be slower
than f32, while it has a tuned int8 kernel for convolutions.
"""

import numpy as np
import openvino as ov
from openvino import opset13 as ops


def linears_to_convolutions(model: ov.Model) -> int:
    """Rewrites the model in place, and returns the number of layers rewritten."""
    linears = [op for op in model.get_ordered_ops() if _is_int8_linear(op)]
    for matmul in linears:
        _rewrite(matmul)
    model.validate_nodes_and_infer_types()
    return len(linears)


def _is_int8_linear(op: ov.Node) -> bool:
    """Whether it multiplies quantized tokens by an int8 matrix with a scale for each output."""
    if op.get_type_name() != "MatMul" or op.get_transpose_a():
        return False
    activations, scaled = _sources(op)
    if activations.get_type_name() != "FakeQuantize" or scaled.get_type_name() != "Multiply":
        return False
    converted, scale = _sources(scaled)
    return (
        op.get_input_partial_shape(0).rank == 3
        and op.get_input_partial_shape(1).rank == 2
        and converted.get_type_name() == "Convert"
        and _sources(converted)[0].get_type_name() == scale.get_type_name() == "Constant"
        and np.atleast_2d(scale.get_data()).shape[int(op.get_transpose_b())] == 1
    )


def _rewrite(matmul: ov.Node) -> None:
    activations, scaled = _sources(matmul)
    converted, scale = _sources(scaled)
    weights = _sources(converted)[0].get_data()
    weights = weights if matmul.get_transpose_b() else weights.T
    kernel = ops.multiply(
        ops.convert(ops.constant(weights[:, :, None, None].copy()), ov.Type.f32),
        ops.constant(scale.get_data().reshape(-1, 1, 1, 1).copy()),
    )
    out_features, in_features = weights.shape
    # An image of one pixel for each token needs no transposes, unlike a row of pixels.
    image = ops.reshape(activations, np.array([-1, in_features, 1, 1]), special_zero=False)
    result = ops.convolution(image, kernel, [1, 1], [0, 0], [0, 0], [1, 1])
    result.set_friendly_name(matmul.get_friendly_name())

    # Only what directly follows a convolution is fused into it.
    last = matmul
    while len(consumers := last.output(0).get_target_inputs()) == 1:
        consumer = next(iter(consumers)).get_node()
        moved = _on_channels(consumer, result)
        if moved is None:
            break
        moved.set_friendly_name(consumer.get_friendly_name())
        last, result = consumer, moved
    batch_and_length = ops.gather(ops.shape_of(activations), np.array([0, 1]), np.int64(0))
    shape = ops.concat([batch_and_length, ops.constant(np.array([out_features]))], 0)
    last.output(0).replace(ops.reshape(result, shape, special_zero=False).output(0))


def _on_channels(op: ov.Node, image: ov.Node) -> ov.Node | None:
    """Repeats an elementwise operation on [token, channel, 1, 1], if it is one that fuses."""
    constants = _sources(op)[1:]
    if any(constant.get_type_name() != "Constant" for constant in constants):
        return None
    values = [constant.get_data() for constant in constants]
    if any(value.ndim and value.size != value.shape[-1] for value in values):
        return None
    operands = [ops.constant(value.reshape(1, -1, 1, 1).copy()) for value in values]
    match op.get_type_name():
        case "Add":
            return ops.add(image, *operands)
        case "Multiply":
            return ops.multiply(image, *operands)
        case "Gelu":
            return ops.gelu(image, op.get_attributes().get("approximation_mode", "erf"))
        case "FakeQuantize":
            return ops.fake_quantize(image, *operands, op.get_levels())
    return None


def _sources(op: ov.Node) -> list[ov.Node]:
    return [value.get_node() for value in op.input_values()]
