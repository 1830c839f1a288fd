"""What each backend's form needs before and after `nncf.compress_weights`."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import nncf
import torch

from runner.networks.calling import arguments, device_of, to_device
from runner.networks.fixed_hooks import decompress_to
from runner.plugins import Compression
from runner.scopes import Operation


@contextmanager
def prepared(
    model: Any, compression: Compression, ignored: Sequence[Operation]
) -> Iterator[dict[str, Any]]:
    """Gives the options that this form needs."""
    options, left_float = {}, []
    if compression.backend == "torch":
        # NNCF traces the network with it, and refuses one for the other forms in int8.
        example = arguments(model, to_device(compression.example, device_of(model)))
        options["dataset"] = nncf.Dataset([example])
    if compression.backend == "onnx" and any(n.op_type == "Conv" for n in model.graph.node):
        left_float = ["Conv"]
        compression.reporter.warn(
            "Convolutions stay float, since NNCF writes their compressed weights as invalid "
            "ONNX. To compress them too, say backend=openvino.",
            "weights_left_float",
        )
    names = compression.node_names(model, ignored)
    if compression.backend == "onnx":
        names += _tied_heads(model.graph)
    options["ignored_scope"] = nncf.IgnoredScope(names=names, types=left_float, validate=False)
    with torch.no_grad():
        yield options


def finished(model: Any, compression: Compression) -> Any:
    if compression.backend in ("fx", "torch"):
        return decompress_to(model, torch.float32)
    if compression.backend == "onnx":
        _point_groups_along_their_axis(model.graph)
    return model


def _tied_heads(graph: Any) -> list[str]:
    """NNCF cannot read a weight through a Transpose. The head gets the embedding's bits anyway."""
    embeddings = {node.input[0] for node in graph.node if node.op_type == "Gather"}
    embeddings &= {tensor.name for tensor in graph.initializer}
    transposed = {
        node.output[0]
        for node in graph.node
        if node.op_type == "Transpose" and node.input[0] in embeddings
    }
    return [node.name for node in graph.node if transposed & set(node.input)]


def _point_groups_along_their_axis(graph: Any) -> None:
    """NNCF always says axis 0, which is wrong for a transposed Gemm and for an embedding."""
    shapes = {tensor.name: tensor.dims for tensor in graph.initializer}
    for node in graph.node:
        attributes = {attribute.name: attribute for attribute in node.attribute}
        if node.op_type == "DequantizeLinear" and "block_size" in attributes:
            weight, scale = (shapes[name] for name in node.input[:2])
            attributes["axis"].i = int(weight[0] == scale[0])
