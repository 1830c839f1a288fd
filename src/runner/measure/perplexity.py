"""How well two language models predict the same text, and how far apart they are."""

import math
from collections import defaultdict
from collections.abc import Iterable

import numpy as np
import torch

from runner.core.result import Metrics
from runner.measure.parity import require_finite
from runner.plugins import Inputs

POSITIONS_AT_ONCE = 64  # each takes several arrays as long as the vocabulary
LARGEST_LOSS = 700  # exp() overflows beyond it


def compare(batches: Iterable[tuple[Inputs, np.ndarray, np.ndarray]]) -> Metrics:
    """Means over every token that has a real token before it in its row."""
    sums, rows, tokens = defaultdict[str, float](float), 0, 0
    for inputs, logits, baseline_logits in batches:
        require_finite(logits)
        require_finite(baseline_logits)
        for row, mask in enumerate(inputs["attention_mask"]):
            places = np.flatnonzero(mask[:-1] & mask[1:])
            rows, tokens = rows + 1, tokens + len(places)
            for some in np.split(places, range(POSITIONS_AT_ONCE, len(places), POSITIONS_AT_ONCE)):
                targets = inputs["input_ids"][row, some + 1]
                for name, total in _sums(logits[row, some], baseline_logits[row, some], targets):
                    sums[name] += float(total)
    means = {name: total / tokens for name, total in sums.items()}
    return {
        "perplexity": math.exp(min(means["loss"], LARGEST_LOSS)),
        "baseline_perplexity": math.exp(min(means["baseline_loss"], LARGEST_LOSS)),
        "kl_divergence": max(means["divergence"], 0.0),
        "agreement": means["same"],
        "eval_loss": means["loss"],
        "eval_samples": rows,
        "eval_tokens": tokens,
    }


def _sums(
    logits: np.ndarray, baseline_logits: np.ndarray, targets: np.ndarray
) -> list[tuple[str, torch.Tensor]]:
    model, baseline = (torch.from_numpy(one).log_softmax(-1) for one in (logits, baseline_logits))
    chosen = torch.from_numpy(targets)[:, None]
    return [
        ("loss", -model.gather(1, chosen).sum()),
        ("baseline_loss", -baseline.gather(1, chosen).sum()),
        ("divergence", (baseline.exp() * (baseline - model)).sum()),
        ("same", (model.argmax(-1) == baseline.argmax(-1)).sum()),
    ]
