"""What is in a saved IR."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence

import openvino as ov

from runner.records.result import Metrics
from runner.runtime.saved_model import SavedModel

WEIGHT_TYPES = {"int8": ("i8", "u8"), "int4": ("i4", "u4"), "nf4": ("nf4",)}
WEIGHTED_OPS = ("MatMul", "Convolution", "GroupConvolution", "Gather")
DEQUANTIZING_OPS = ("Convert", "Subtract", "Multiply", "Reshape", "Transpose", "Clamp")


def describe(model: SavedModel, baseline: SavedModel) -> Metrics:
    """Returns a model's counts of operations, and its size beside the baseline's."""
    sizes = {"size_mb": model.size_mb, "baseline_size_mb": baseline.size_mb}
    return count_ops(model) | sizes | {"compression_ratio": baseline.size_mb / model.size_mb}


def count_ops(saved: SavedModel) -> Metrics:
    totals = Counter[str]()
    for name in saved.graphs:
        totals.update(_count_in_graph(saved.read(name)))
    return dict(totals)


def all_ops(graph: ov.Model) -> list[ov.Node]:
    """Returns the graph's operations, with those in both branches of any `If`."""
    ops = list(graph.get_ops())
    branches = [op for op in ops if op.get_type_name() == "If"]
    bodies = [body for op in branches for body in (op.get_then_body(), op.get_else_body())]
    return ops + [op for body in bodies for op in all_ops(body)]


def _count_in_graph(graph: ov.Model) -> Metrics:
    ops = all_ops(graph)
    counts: Metrics = {"num_fake_quantize": sum(op.get_type_name() == "FakeQuantize" for op in ops)}
    counts["num_sparse_activations"] = sum(map(_is_sparsifier, ops))
    for name, types in WEIGHT_TYPES.items():
        constants = constants_of(ops, types)
        counts[f"num_{name}"] = len(constants)
        counts[f"num_{name}_layers"] = len(
            {layer.get_name() for op in constants for layer in owners(op)}
        )
    return counts


def count_low_bit_values(saved: SavedModel) -> int:
    """Counts the weights that are stored in 8 bits or fewer, and their zero points."""
    types = [name for names in WEIGHT_TYPES.values() for name in names]
    graphs = [saved.read(name) for name in saved.graphs]
    return sum(math.prod(op.shape) for one in graphs for op in constants_of(all_ops(one), types))


def _is_sparsifier(op: ov.Node) -> bool:
    """Whether the operation is Select(LessEqual(Abs(x), threshold), 0, x)."""
    for kind in ("Select", "LessEqual"):
        if op.get_type_name() != kind:
            return False
        op = op.input_value(0).get_node()
    return bool(op.get_type_name() == "Abs")


def constants_of(ops: Sequence[ov.Node], types: Sequence[str]) -> list[ov.Node]:
    constants = (op for op in ops if op.get_type_name() == "Constant")
    return [op for op in constants if op.get_element_type().get_type_name() in types]


def owners(op: ov.Node) -> Iterator[ov.Node]:
    for port in op.output(0).get_target_inputs():
        consumer = port.get_node()
        if consumer.get_type_name() in WEIGHTED_OPS:
            yield consumer
        elif consumer.get_type_name() in DEQUANTIZING_OPS:
            yield from owners(consumer)
