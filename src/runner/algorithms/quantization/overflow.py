"""Which layers need 7-bit weights on a CPU whose int8 sums can saturate."""

from collections.abc import Sequence
from typing import Any

import torch

from runner.networks.calling import run_network
from runner.plugins import Inputs
from runner.scopes import Operation, has_attention


def only_the_first_layer_is_at_risk(
    network: Any, operations: Sequence[Operation], inputs: Inputs
) -> bool:
    """Whether every later layer's input is never negative, as after a ReLU.

    A signed input has its zero in the middle of the 8 bits, so its products are large all the
    time. After a ReLU nearly all values lie at the bottom, and 7-bit weights cost more than the
    rare saturation would.
    """
    if has_attention(operations):
        return False
    layers = [op.module for op in operations if op.types & {"Convolution", "MatMul"}][1:]
    lowest: list[float] = []

    def watch(module: torch.nn.Module, arguments: tuple[torch.Tensor, ...]) -> None:
        lowest.append(float(arguments[0].min()))

    for path in set(layers):
        network.get_submodule(path).register_forward_pre_hook(watch)
    run_network(network, inputs)
    return len(lowest) == len(layers) and min(lowest, default=-1) >= 0
