"""Which blocks merge tokens, and how many."""

import math
from typing import Any, cast

import numpy as np

from runner.core.errors import UserError
from runner.networks.calling import find_blocks
from runner.networks.merged_text import TextMerging, merge_text_tokens, text_merger
from runner.networks.merged_tokens import MOST_PERCENT, merge_tokens, merged_percents
from runner.records.result import Metrics
from runner.runtime.text_predictor import TextPredictor
from runner.training.hooks import Hooks, Training

# Shares of the depth. Earlier merges lose more, and so do later ones, which leave too few tokens.
MERGE_DEPTHS = (1 / 6, 1 / 3, 1 / 2)


class Merger(Hooks):
    def __init__(self, reduction: float) -> None:
        self._reduction = reduction

    def prepare(self, training: Training) -> None:
        """Runs before any `start`, so that pruning and distillation see the merged tokens."""
        network = training.network
        if training.predictor.length_unit == "tokens":
            merge_text_tokens(network, _for_text(self._reduction, training))
        else:
            merge_tokens(network, schedule(self._reduction, network))

    def finish(self, training: Training) -> Metrics:
        if merger := text_merger(training.network):
            return {"token_reduction": merger.settings.percent / 100}
        blocks, percents = find_blocks(training.network), merged_percents(training.network)
        return {"token_reduction": _reduction([percents.get(path, 0) for path in blocks])}


def _for_text(reduction: float, training: Training) -> TextMerging:
    """Text merges once: two smaller merges lost as much for the same arithmetic."""
    percent = min(max(round(100 * reduction), 1), 99)
    has_head = training.network.base_model is not training.network  # so each row is a pair
    tokenizer = cast(TextPredictor, training.predictor).tokenizer
    return TextMerging(percent, tokenizer.sep_token_id if has_head else None)


def schedule(reduction: float, network: Any) -> dict[str, int]:
    """Returns the lowest percentage that reaches `reduction`, for each block that merges."""
    paths = list(find_blocks(network))
    merging = {int(depth * len(paths)) for depth in MERGE_DEPTHS}
    for percent in range(1, MOST_PERCENT + 1):
        percents = [percent * (number in merging) for number in range(len(paths))]
        if (reached := _reduction(percents)) >= reduction:
            return {path: own for path, own in zip(paths, percents, strict=True) if own}
    raise UserError(
        f"token_reduction={reduction:g} is out of reach: merging can remove at most "
        f"{math.floor(100 * reached) / 100:g} of this model's tokens. Lower "
        "algorithm.token_reduction."
    )


def _reduction(percents: list[int]) -> float:
    return float(1 - np.cumprod(1 - np.array(percents) / 100).mean())
