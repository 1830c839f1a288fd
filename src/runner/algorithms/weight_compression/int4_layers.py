"""Reads and rewrites the 4-bit weights in an IR, and finds the torch layer behind each."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import openvino as ov
import torch
from openvino import opset13 as ops

NAME_PREFIX = "__module."  # as in __module.model.layers.0.mlp.up_proj/aten::linear/MatMul


@dataclass(frozen=True)
class Rounded:
    """A weight as `(codes - zero_points) * scales`, in the IR's own layout."""

    codes: torch.Tensor
    zero_points: torch.Tensor
    scales: torch.Tensor


@dataclass(frozen=True)
class Link:
    """How a layer's weight in the IR follows from that in torch, if the export has changed it."""

    is_transposed: bool
    factor: torch.Tensor  # for each output, since a later multiplication may be folded in

    def to_ir(self, weight: torch.Tensor) -> torch.Tensor:
        return (weight.T if self.is_transposed else weight) * self.factor


def find_links(model: ov.Model, network: torch.nn.Module) -> dict[str, Link]:
    """Returns them by module path, for an IR whose weights are still float."""
    modules, links = dict[str, Any](network.named_modules()), {}
    for path, product in _products(model):
        constant, own = (
            product.input_value(1).get_node(),
            getattr(modules.get(path), "weight", None),
        )
        if constant.get_type_name() != "Constant" or own is None or own.ndim != 2:
            continue
        exported, inputs = torch.tensor(constant.get_data()), int(product.get_transpose_b())
        for is_transposed, weight in ((False, own.detach()), (True, own.detach().T)):
            if weight.shape == exported.shape:
                sizes = weight.square().sum(inputs, keepdim=True)
                factor = ((exported * weight).sum(inputs, keepdim=True) / sizes).nan_to_num(1)
                if torch.allclose(weight * factor, exported, rtol=1e-3, atol=1e-7) and factor.all():
                    links[path] = Link(is_transposed, factor)
                    break
    return links


def read_layers(model: ov.Model) -> dict[str, Rounded]:
    return {
        path: Rounded(_unpacked(codes), _unpacked(zero_points), torch.tensor(scales.get_data()))
        for path, (codes, zero_points, scales) in _constants(model)
    }


def write_layers(model: ov.Model, layers: dict[str, Rounded]) -> None:
    """Changes only values, so the file has the size and the kernels that it had."""
    for path, constants in list(_constants(model)):
        if layer := layers.get(path):
            values = _packed(layer.codes), _packed(layer.zero_points), layer.scales.half().numpy()
            for old, new in zip(constants, values, strict=True):
                constant = ops.constant(new, name=old.get_friendly_name())
                old.output(0).replace(constant.output(0))


def _products(model: ov.Model) -> Iterator[tuple[str, ov.Node]]:
    for op in model.get_ordered_ops():
        if op.get_type_name() == "MatMul" and op.get_friendly_name().startswith(NAME_PREFIX):
            yield op.get_friendly_name().removeprefix(NAME_PREFIX).partition("/")[0], op


def _constants(model: ov.Model) -> Iterator[tuple[str, list[ov.Node]]]:
    """Yields each 4-bit layer's codes, zero points and scales."""
    for path, product in _products(model):
        scaled = _source(product, 1)
        if scaled.get_type_name() == "Multiply":
            centred, scales = _source(scaled, 0), _source(scaled, 1)
            if centred.get_type_name() == "Subtract":
                codes, zero_points = _source(centred, 0), _source(centred, 1)
                if codes.get_element_type() == ov.Type.u4:
                    yield path, [codes, zero_points, scales]


def _source(op: ov.Node, port: int) -> ov.Node:
    source = op.input_value(port).get_node()
    return _source(source, 0) if source.get_type_name() in ("Convert", "Reshape") else source


def _unpacked(constant: ov.Node) -> torch.Tensor:
    pairs, shape = constant.get_data().view(np.uint8).ravel(), list(constant.shape)
    values = np.stack([pairs & 15, pairs >> 4], 1).ravel()
    return torch.from_numpy(values[: np.prod(shape)].reshape(shape))


def _packed(values: torch.Tensor) -> ov.Tensor:
    flat = np.pad(values.numpy().astype(np.uint8).ravel(), (0, values.numel() % 2))
    tensor = ov.Tensor(ov.Type.u4, list(values.shape))
    tensor.data[:] = flat[::2] | flat[1::2] << 4
    return tensor
