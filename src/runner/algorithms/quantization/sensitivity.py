"""Ranks a float network's modules by how far int8 in each would move its predictions."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from functools import partial
from typing import Any

import torch
from torch import nn

from runner.networks.calling import device_of, forward, sensitivity_probe, to_device
from runner.plugins import Inputs, TaskModel
from runner.scopes import Operation

BATCHES = 4
ACTIVATION_STEPS = 255


def rank_modules(
    network: Any,
    model: TaskModel,
    operations: Sequence[Operation],
    batches: Sequence[Inputs],
    bits: int,
) -> list[str]:
    """Returns the most sensitive module first, by the first-order change in the predictions."""
    modules = {op.module: network.get_submodule(op.module) for op in operations}
    harm = defaultdict[str, float](float)
    ranges = defaultdict[Any, list[torch.Tensor]](list)

    def record(path: str, error: torch.Tensor, gradient: torch.Tensor) -> None:
        harm[path] += float((gradient * error).sum()) ** 2

    def watched(path: str, port: int | None, values: Any) -> Any:
        if not (torch.is_tensor(values) and values.is_floating_point()):
            return values
        by_channel = port == 0 and _is_depthwise(modules[path])
        if not torch.is_grad_enabled():
            rows = values.transpose(0, 1).flatten(1) if by_channel else values.reshape(1, -1)
            ranges[path, port].append(torch.stack(rows.aminmax(dim=1)))
            return values
        error = _activation_error(values.detach(), torch.stack(ranges[path, port]), by_channel)
        # A copy, so that the gradient is only what flows through this module.
        values = values.clone().requires_grad_()
        values.register_hook(partial(record, path, error))
        return values.clone()

    for path, module in modules.items():
        module.register_forward_pre_hook(
            lambda _, args, path=path: tuple(watched(path, *pair) for pair in enumerate(args))
        )
        if next(module.children(), None) is not None:
            # For its own additions and products, whose operands no hook sees.
            module.register_forward_hook(lambda _, args, out, path=path: watched(path, None, out))

    rows = list(_rows(batches, device_of(network)))
    with torch.no_grad():
        for row in rows:
            forward(network, row)
    weights = [(path, w) for path in modules for w in _weights(modules[path], modules.values())]
    network.requires_grad_(True)
    generator = torch.Generator().manual_seed(0)
    for row in rows:
        network.zero_grad()
        sensitivity_probe(model, forward(network, row), row, generator).backward()
        for path, weight in weights:
            if weight.grad is not None:
                record(path, _weight_error(weight.detach(), bits), weight.grad)
    return sorted(modules, key=lambda path: -harm[path])


def _rows(batches: Sequence[Inputs], device: torch.device) -> Iterator[dict[str, torch.Tensor]]:
    for inputs in batches[:: max(len(batches) // BATCHES, 1)][:BATCHES]:
        for row in range(len(next(iter(inputs.values())))):
            yield to_device({name: array[row : row + 1] for name, array in inputs.items()}, device)


def _is_depthwise(module: nn.Module) -> bool:
    return isinstance(module, nn.Conv2d) and module.groups == module.in_channels > 1


def _weights(module: nn.Module, ranked: Collection[nn.Module]) -> list[nn.Parameter]:
    """Returns the module's weights, and those of any child that it uses without calling it."""
    owners = [module, *(child for child in module.children() if child not in ranked)]
    return [w for owner in owners for w in owner.parameters(recurse=False) if w.ndim > 1]


def _activation_error(values: torch.Tensor, ranges: torch.Tensor, by_channel: bool) -> torch.Tensor:
    """`ranges` is [row, (low, high), channel]. They are joined as NNCF joins them by default."""
    if by_channel:
        low, high = ranges[:, 0].amin(0)[:, None, None], ranges[:, 1].amax(0)[:, None, None]
    else:
        low, high = ranges.mean(0)
    low, high = low.clamp(max=0), high.clamp(min=0)
    step = ((high - low) / ACTIVATION_STEPS).clamp(min=1e-12)
    return (values.clamp(low, high) / step).round() * step - values


def _weight_error(weight: torch.Tensor, bits: int) -> torch.Tensor:
    largest = weight.abs().amax(tuple(range(1, weight.ndim)), keepdim=True)
    step = (largest / (2 ** (bits - 1) - 1)).clamp(min=1e-12)
    return (weight / step).round() * step - weight
