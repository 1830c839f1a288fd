"""Which blocks merge tokens, and how many."""

import math
from typing import Any

import numpy as np

from runner.core.errors import UserError
from runner.core.result import Metrics
from runner.models.merged_tokens import MOST_PERCENT, merge_tokens, merged_percents
from runner.models.networks import find_blocks
from runner.training.hooks import Hooks, Training

FEWEST_TOKENS = 0.04  # as a share of the patches. Below it, a merge costs more than it saves


class Merger(Hooks):
    def __init__(self, reduction: float, first_block: float) -> None:
        self._reduction, self._first_block = reduction, first_block

    def prepare(self, training: Training) -> None:
        """Runs before any `start`, so that pruning and distillation see the merged tokens."""
        network = training.network
        merge_tokens(network, schedule(self._reduction, self._first_block, network))

    def finish(self, training: Training) -> Metrics:
        blocks, percents = find_blocks(training.network), merged_percents(training.network)
        return {"token_reduction": _reduction([percents.get(path, 0) for path in blocks])}


def schedule(reduction: float, first_block: float, network: Any) -> dict[str, int]:
    """Returns the lowest percentage that reaches `reduction`, for each block that merges."""
    paths = list(find_blocks(network))
    first = min(round(first_block * len(paths)), len(paths) - 1)
    for percent in range(1, MOST_PERCENT + 1):
        merges = math.ceil(math.log(FEWEST_TOKENS) / math.log(1 - percent / 100))
        percents = [percent * (first <= number < first + merges) for number in range(len(paths))]
        if (reached := _reduction(percents)) >= reduction:
            return {path: own for path, own in zip(paths, percents, strict=True) if own}
    raise UserError(
        f"token_reduction={reduction:g} is out of reach: merging from block {first} of "
        f"{len(paths)} on removes at most {math.floor(100 * reached) / 100:g} of the tokens. "
        "Lower algorithm.token_reduction or algorithm.first_block."
    )


def _reduction(percents: list[int]) -> float:
    return float(1 - np.cumprod(1 - np.array(percents) / 100).mean())
