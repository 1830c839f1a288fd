"""How well two language models predict the same text, and how far apart they are."""

from collections.abc import Iterable

import numpy as np

from runner.core.result import Metrics
from runner.measure.parity import require_finite
from runner.measure.quality import Paired
from runner.plugins import Inputs, Metric

POSITIONS_AT_ONCE = 64  # each takes several arrays as long as the vocabulary
LARGEST_LOSS = 700  # exp() overflows beyond it
FEWEST_RESAMPLED_WINDOWS = 8  # with fewer, the interval resamples single tokens

# Each entry is the summed loss of some tokens, and its label is their number.
PERPLEXITY = Metric(
    "perplexity",
    lambda losses, counts: np.exp(min(losses.sum() / counts.sum(), LARGEST_LOSS)),
    greater_is_better=False,
)


def compare(batches: Iterable[tuple[Inputs, np.ndarray, np.ndarray]]) -> Metrics:
    """Returns means over every token that has a real token before it in its row."""
    windows = []
    for inputs, logits, baseline_logits in batches:
        require_finite(logits)
        require_finite(baseline_logits)
        for row, mask in enumerate(inputs["attention_mask"]):
            ids, places = inputs["input_ids"][row], np.flatnonzero(mask[:-1] & mask[1:])
            parts = np.split(places, range(POSITIONS_AT_ONCE, len(places), POSITIONS_AT_ONCE))
            found = (_by_token(logits[row, p], baseline_logits[row, p], ids[p + 1]) for p in parts)
            windows.append(np.concatenate(list(found)))
    tokens = np.concatenate(windows)
    is_short = len(windows) < FEWEST_RESAMPLED_WINDOWS
    units = tokens if is_short else np.stack([window.sum(0) for window in windows])
    paired = Paired(PERPLEXITY, *units.T[:3])
    loss, _, _, divergence, same = tokens.mean(0).tolist()
    metrics = {"kl_divergence": max(divergence, 0.0), "agreement": same, "eval_loss": loss}
    metrics |= {"eval_samples": len(windows), "eval_tokens": len(tokens)}
    return paired.summary("quality") | paired.values("perplexity") | metrics


def _by_token(logits: np.ndarray, baseline_logits: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Returns both losses, a count of 1, the KL divergence and the agreement, for each token."""
    import torch

    model, baseline = (torch.from_numpy(one).log_softmax(-1) for one in (logits, baseline_logits))
    losses = (-one[range(len(targets)), targets] for one in (model, baseline))
    divergence = (baseline.exp() * (baseline - model)).sum(-1)
    same = model.argmax(-1) == baseline.argmax(-1)
    return np.stack([*losses, np.ones(len(targets)), divergence, same], 1)
