"""A classifier reads one token, so after the last attention no other token need be computed."""

import numpy as np
import openvino as ov
from openvino import opset13 as ops

ELEMENTWISE = (
    *("Add", "Subtract", "Multiply", "Divide", "Convert", "FakeQuantize"),
    *("Gelu", "Relu", "Swish", "Tanh"),
)
TOKEN_AXIS = 1  # of [row, token, feature]


def keep_only_the_class_token(model: ov.Model) -> bool:
    """Rewrites the IR in place if it reads just its first token, and returns whether it did."""
    ordered = model.get_ordered_ops()
    reader = next((op for op in reversed(ordered) if _reads_the_first_token(op)), None)
    if reader is None:
        return False
    # Backwards, so that an operation's consumers have been judged before it.
    narrowed = {reader.get_name(): reader}
    for op in reversed(ordered):
        consumers = [
            port.get_node() for value in op.outputs() for port in value.get_target_inputs()
        ]
        if consumers and all(one.get_name() in narrowed for one in consumers) and _by_token(op):
            narrowed[op.get_name()] = op
    if not any(op.get_type_name() == "MatMul" for op in narrowed.values()):
        return False
    for op in narrowed.values():
        for port in op.inputs():
            source = port.get_source_output()
            if _has_tokens(source) and source.get_node().get_name() not in narrowed:
                first = ops.gather(source, np.array([0]), np.int64(TOKEN_AXIS))
                port.replace_source_output(first.output(0))
    model.validate_nodes_and_infer_types()
    return True


def _reads_the_first_token(op: ov.Node) -> bool:
    return (
        op.get_type_name() == "Gather"
        and op.get_batch_dims() == 0
        and op.get_output_partial_shape(0).rank == 2
        and _has_tokens(op.input_value(0))
        and (_values(op, 1), _values(op, 2)) == ([0], [TOKEN_AXIS])
    )


def _by_token(op: ov.Node) -> bool:
    """Whether each token's output depends on that token's input alone."""
    if op.get_output_size() != 1 or not _has_tokens(op.output(0)):
        return False
    match op.get_type_name():
        case "MatMul":
            return not op.get_transpose_a() and op.get_input_partial_shape(1).rank == 2
        case "MVN":
            return _values(op, 1) in ([-1], [2])
        case name if name in ELEMENTWISE:
            # The rows of a matrix would be broadcast over the tokens.
            shapes = [value.get_partial_shape() for value in op.input_values()]
            return all(
                shape.rank.is_static and (len(shape) != 2 or shape[0] == 1) for shape in shapes
            )
    return False


def _has_tokens(value: ov.Output) -> bool:
    shape = value.get_partial_shape()
    return bool(shape.rank == 3 and shape[TOKEN_AXIS] != 1)


def _values(op: ov.Node, port: int) -> list[int] | None:
    source = op.input_value(port).get_node()
    return source.get_data().flatten().tolist() if source.get_type_name() == "Constant" else None
