"""Folds SmoothQuant's scales into the layer norm before them, to save a pass over the states."""

import numpy as np
import openvino as ov
from openvino import opset13 as ops


def fold_scales_into_norms(model: ov.Model) -> bool:
    """Rewrites the IR in place, and returns whether anything changed.

    A norm whose output is also the next residual is written out before it is scaled. Once the
    scaled branch has its own weight and bias, the runtime fuses the norm's into the residual sum.
    """
    folded = False
    for scaled in model.get_ordered_ops():
        if not _is_by_constant(scaled, "Multiply"):
            continue
        shifted = _source(scaled)
        if not (_is_by_constant(shifted, "Add") and len(shifted.output(0).get_target_inputs()) > 1):
            continue
        weighted = _source(shifted)
        if _is_by_constant(weighted, "Multiply") and _source(weighted).get_type_name() == "MVN":
            scale, bias, weight = map(_constant, (scaled, shifted, weighted))
            own = ops.add(ops.multiply(weighted.input_value(0), weight * scale), bias * scale)
            scaled.output(0).replace(own.output(0))
            folded = True
    return folded


def _source(op: ov.Node, port: int = 0) -> ov.Node:
    return op.input_value(port).get_node()


def _is_by_constant(op: ov.Node, kind: str) -> bool:
    return bool(op.get_type_name() == kind and _source(op, 1).get_type_name() == "Constant")


def _constant(op: ov.Node) -> np.ndarray:
    return np.asarray(_source(op, 1).get_data())
