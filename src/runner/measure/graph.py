"""What is in a saved IR."""

from collections.abc import Iterator
from pathlib import Path

import openvino as ov

from runner.measure.runtime import IR_FILE, read_ir
from runner.result import Metrics

WEIGHT_TYPES = {"int8": ("i8", "u8"), "int4": ("i4", "u4")}
WEIGHTED_OPS = ("MatMul", "Convolution", "GroupConvolution", "Gather")
DEQUANTIZING_OPS = ("Convert", "Subtract", "Multiply", "Reshape", "Transpose")


def size_mb(folder: Path) -> float:
    xml = folder / IR_FILE
    return (xml.stat().st_size + xml.with_suffix(".bin").stat().st_size) / 1e6


def count_ops(folder: Path) -> Metrics:
    ops = read_ir(folder).get_ops()
    counts: Metrics = {"num_fake_quantize": sum(op.get_type_name() == "FakeQuantize" for op in ops)}
    for name, types in WEIGHT_TYPES.items():
        constants = [
            op
            for op in ops
            if op.get_type_name() == "Constant" and op.get_element_type().get_type_name() in types
        ]
        counts[f"num_{name}"] = len(constants)
        counts[f"num_{name}_layers"] = len({layer for op in constants for layer in _owners(op)})
    return counts


def _owners(op: ov.Node) -> Iterator[str]:
    for port in op.output(0).get_target_inputs():
        consumer = port.get_node()
        if consumer.get_type_name() in WEIGHTED_OPS:
            yield consumer.get_name()
        elif consumer.get_type_name() in DEQUANTIZING_OPS:
            yield from _owners(consumer)
