"""A dropped sublayer leaves its layer norm behind, which costs time and now does little."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

import torch

from runner.networks.calling import forward
from runner.networks.merged_text import text_merger
from runner.networks.surgery import Units, fix_norm, fixed_norms
from runner.training.hooks import Training

FITTED_ROWS = 64


@torch.no_grad()
def fix_idle_norms(training: Training, sublayers: Sequence[Units]) -> None:
    """Replaces each such norm with a scale and a shift per feature, fitted by least squares."""
    network = training.network
    idle = {units.norm_path for units in sublayers if units.norm_path and not units.kept}
    if merger := text_merger(network):
        idle.discard(merger.norm_path)  # it carries the hook that merges
    norms = {network.get_submodule(path): path for path in sorted(idle - set(fixed_norms(network)))}
    if not norms:
        return
    sums: dict[torch.nn.Module, Any] = defaultdict(int)

    def add(norm: torch.nn.Module, inputs: tuple[torch.Tensor], output: torch.Tensor) -> None:
        x, y = (states.flatten(0, -2).double() for states in (inputs[0], output))
        sums[norm] += torch.stack([torch.ones_like(x), x, y, x * x, x * y]).sum(1)

    with ExitStack() as hooks:
        for norm in norms:
            hooks.enter_context(norm.register_forward_hook(add))
        for batch in training.sampled_batches(FITTED_ROWS, training.seed):
            forward(network.eval(), batch)
    for norm, path in norms.items():
        _, x, y, xx, xy = sums[norm] / sums[norm][0]
        if getattr(norm, "bias", None) is None:
            norm.weight.copy_(xy / xx.clamp(min=1e-12))
        else:
            norm.weight.copy_((xy - x * y) / (xx - x * x).clamp(min=1e-12))
            norm.bias.copy_(y - norm.weight * x)
        fix_norm(network, path)
