"""Keeps an int8 embedding table in int8 in memory.

NNCF scales the whole table and then looks rows up, so OpenVINO unpacks it to f32 as it compiles.
Looking the rows up first gives the same values.
"""

import numpy as np
import openvino as ov
from openvino import opset13 as ops

ARITHMETIC = {"Subtract": ops.subtract, "Multiply": ops.multiply}
ROW_AXIS = np.int64(0)


def look_up_before_scaling(model: ov.Model) -> int:
    """Rewrites the model in place, and returns the number of tables rewritten."""
    lookups = [op for op in model.get_ordered_ops() if op.get_type_name() == "Gather"]
    count = sum(map(_rewrite, lookups))
    model.validate_nodes_and_infer_types()
    return count


def _rewrite(lookup: ov.Node) -> bool:
    steps, source = [], lookup.input_value(0).get_node()
    while source.get_type_name() in ARITHMETIC:
        operand = _values(source.input_value(1).get_node())
        if operand is None:
            return False
        steps.append((ARITHMETIC[source.get_type_name()], operand))
        source = source.input_value(0).get_node()
    if not steps or source.get_type_name() != "Convert":
        return False
    table, axis = source.input_value(0).get_node(), _values(lookup.input_value(2).get_node())
    is_int8 = table.get_element_type() in (ov.Type.i8, ov.Type.u8)
    if table.get_type_name() != "Constant" or not is_int8 or len(table.shape) != 2 or axis != 0:
        return False

    indices, dtype = lookup.input_value(1), source.get_element_type()
    stored_rows = ops.gather(table, indices, ROW_AXIS)
    stored_rows.set_friendly_name(lookup.get_friendly_name())
    rows = ops.convert(stored_rows, dtype)
    for apply, operand in reversed(steps):
        constant = ops.constant(operand.astype(dtype.to_dtype()))
        is_by_row = operand.ndim == 2 and len(operand) > 1
        rows = apply(rows, ops.gather(constant, indices, ROW_AXIS) if is_by_row else constant)
    lookup.output(0).replace(rows.output(0))
    return True


def _values(op: ov.Node) -> np.ndarray | None:
    """Returns the values of a constant, which may be converted or reshaped."""
    if op.get_type_name() == "Constant":
        return np.array(op.get_data())
    if op.get_type_name() not in ("Convert", "Reshape"):
        return None
    values = _values(op.input_value(0).get_node())
    return None if values is None else values.reshape(list(op.get_output_shape(0)))
