"""Adapts batch norm's statistics, which were taken on float activations, to quantizers."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import nn

BATCH_SIZE = 16

Batch = dict[str, torch.Tensor]


def batch_norms(network: Any) -> list[nn.Module]:
    kinds = (nn.BatchNorm1d, nn.BatchNorm2d)
    return [module for module in network.modules() if isinstance(module, kinds)]


@torch.no_grad()
def adapt_batch_norm(network: Any, batches: Iterable[Batch], rows: int) -> None:
    norms = batch_norms(network)
    if not (norms and rows):
        return
    for norm in norms:
        norm.train()

    def run(group: list[Batch]) -> None:
        network(**{name: torch.cat([batch[name] for batch in group]) for name in group[0]})

    # One row's statistics are not the data's, so rows of one shape are put together.
    waiting: dict[Any, list[Batch]] = {}
    for batch in batches:
        first = next(iter(batch.values()))
        group = waiting.setdefault(first.shape[1:], [])
        group.append(batch)
        if len(group) * len(first) >= BATCH_SIZE:
            run(waiting.pop(first.shape[1:]))
        if (rows := rows - len(first)) <= 0:
            break
    for group in waiting.values():
        if len(group) > 1:
            run(group)
    network.eval()
