"""Calibrates sparsifiers, and counts the zeros that they make.

NNCF's own threshold is a moving average that forgets all but the last few batches.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import torch

from runner.networks import nncf_internals
from runner.networks.calling import run_network
from runner.networks.fixed_hooks import Sparsifier, sparsifiers
from runner.plugins import Inputs
from runner.scopes import Operation


@torch.no_grad()
def insert_sparsifiers(
    network: Any,
    scope_by_layer: Mapping[Operation, int],
    targets: Sequence[float],
    batches: Iterable[Any],
) -> None:
    """Each threshold is the mean of the batches' quantiles, weighted by their sizes."""
    sums = defaultdict[Sparsifier, float](float)
    sizes = Counter[Sparsifier]()

    def calibrate(sparsifier: Sparsifier, arguments: tuple[torch.Tensor]) -> None:
        # It sparsifies as it learns, so that later layers see the inputs that they will get.
        values = arguments[0].abs().flatten()
        rank = max(round(targets[sparsifier.scope] * len(values)), 1)
        sums[sparsifier] += float(values.kthvalue(rank).values) * len(values)
        sizes[sparsifier] += len(values)
        sparsifier.threshold.fill_(sums[sparsifier] / sizes[sparsifier])

    handles = []
    for layer, scope in scope_by_layer.items():
        sparsifier = Sparsifier(scope).to(next(network.parameters()).device)
        port = 1 if layer.function == "addmm" else 0  # which takes the bias first
        nncf_internals.hook_input(network, layer.node, port, sparsifier)
        handles.append(sparsifier.register_forward_pre_hook(calibrate))
    for batch in batches:
        network(**batch)
    for handle in handles:
        handle.remove()


def count_zeros(network: Any, batches: Iterable[Inputs]) -> tuple[Counter[int], Counter[int]]:
    """Counts, for each scope, the zeros among its layers' inputs and all those inputs."""
    zeros, sizes = Counter[int](), Counter[int]()

    def count(sparsifier: Sparsifier, _: Any, values: torch.Tensor) -> None:
        zeros[sparsifier.scope] += values.numel() - int(values.count_nonzero())
        sizes[sparsifier.scope] += values.numel()

    for sparsifier in sparsifiers(network):
        sparsifier.register_forward_hook(count)
    for inputs in batches:
        run_network(network, inputs)
    return zeros, sizes
