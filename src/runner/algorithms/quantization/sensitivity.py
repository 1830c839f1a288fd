"""Ranks a float network's modules by how far rounding in each would move its predictions."""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import nn

from runner.models.networks import device_of, forward, to_device
from runner.plugins import Inputs
from runner.scopes import Operation

BATCHES = 4
ACTIVATION_STEPS = 255


def rank_modules(
    network: Any, operations: Sequence[Operation], batches: Sequence[Inputs], weight_bits: int
) -> list[str]:
    """Worst first: the sum of (gradient of the winning margin x rounding error) squared."""
    modules = {op.module: network.get_submodule(op.module) for op in operations}
    harm = defaultdict[str, float](float)

    def watched(path: str, values: Any) -> Any:
        if not (torch.is_tensor(values) and values.requires_grad):
            return values
        error = _activation_error(values.detach())
        # A copy, so that the gradient is only what flows through this module.
        values = values.clone()
        values.register_hook(partial(record, path, error))
        return values

    def record(path: str, error: torch.Tensor, gradient: torch.Tensor) -> None:
        harm[path] += float((gradient * error).square().sum())

    for path, module in modules.items():
        if next(module.children(), None) is None:
            module.register_forward_pre_hook(
                lambda _, args, path=path: tuple(watched(path, value) for value in args)
            )
        else:  # its own additions and products, whose operands no hook sees
            module.register_forward_hook(lambda _, args, out, path=path: watched(path, out))

    network.requires_grad_(True)
    step = max(len(batches) // BATCHES, 1)
    for inputs in batches[::step][:BATCHES]:
        for row in range(len(next(iter(inputs.values())))):
            one = to_device({k: v[row : row + 1] for k, v in inputs.items()}, device_of(network))
            one = {name: x.requires_grad_(x.is_floating_point()) for name, x in one.items()}
            network.zero_grad()
            first, second = forward(network, one).logits[0].topk(2).values
            (first - second).backward()
            for path, module in modules.items():
                for weight in _weights(module, modules.values()):
                    record(path, _weight_error(weight.detach(), weight_bits), weight.grad)
    return sorted(modules, key=lambda path: -harm[path])


def _weights(module: nn.Module, ranked: Any) -> list[Any]:
    """Its own, and those of any child that it uses without calling it."""
    owners = [module, *(child for child in module.children() if child not in ranked)]
    parameters = (parameter for owner in owners for parameter in owner.parameters(recurse=False))
    return [weight for weight in parameters if weight.ndim > 1 and weight.grad is not None]


def _activation_error(values: torch.Tensor) -> torch.Tensor:
    low, high = values.min().clamp(max=0), values.max().clamp(min=0)
    step = ((high - low) / ACTIVATION_STEPS).clamp(min=1e-12)
    return (values / step).round() * step - values


def _weight_error(weight: torch.Tensor, bits: int) -> torch.Tensor:
    largest = weight.abs().amax(tuple(range(1, weight.ndim)), keepdim=True)
    step = (largest / (2 ** (bits - 1) - 1)).clamp(min=1e-12)
    return (weight / step).round() * step - weight
