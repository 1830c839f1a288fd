"""How well two language models predict the same text, and how far apart they are."""

from collections.abc import Iterable, Iterator

import numpy as np

from runner.measure.quality import Paired
from runner.plugins import Inputs, Metric
from runner.records.result import Metrics
from runner.runtime.ports import require_finite

POSITIONS_AT_ONCE = 64  # each takes several arrays as long as the vocabulary
LIKELIEST, SAMPLED = 1024, 256  # of the vocabulary, on which the KL divergence is computed
LARGEST_LOSS = 700  # exp() overflows beyond it
FEWEST_RESAMPLED_WINDOWS = 8  # with fewer, the interval resamples single tokens

# Each entry is the summed loss of some tokens, and its label is their number.
PERPLEXITY = Metric(
    "perplexity",
    lambda losses, counts: np.exp(min(losses.sum() / counts.sum(), LARGEST_LOSS)),
    greater_is_better=False,
)


def reduce_baseline(inputs: Inputs, logits: np.ndarray) -> np.ndarray:
    """Returns a record of at most 16 kB for each scored token, with all that `compare` needs."""
    generator = np.random.default_rng(0)
    rows = _scored_parts(inputs, logits)
    return np.concatenate([_reduced(*part, generator) for parts in rows for part in parts])


def compare(batches: Iterable[tuple[Inputs, np.ndarray, np.ndarray]]) -> Metrics:
    """Returns means over every token that has a real token before it in its row.

    A batch is its inputs, the model's logits, and the result of `reduce_baseline`.
    """
    windows = []
    for inputs, logits, baseline in batches:
        for parts in _scored_parts(inputs, logits):
            found = []
            for own, targets in parts:
                records, baseline = np.split(baseline, [len(targets)])
                found.append(_by_token(own, records, targets))
            windows.append(np.concatenate(found))
    tokens = np.concatenate(windows)
    is_short = len(windows) < FEWEST_RESAMPLED_WINDOWS
    units = tokens if is_short else np.stack([window.sum(0) for window in windows])
    paired = Paired(PERPLEXITY, *units.T[:3])
    loss, _, _, divergence, same = tokens.mean(0).tolist()
    metrics = {"kl_divergence": max(divergence, 0.0), "agreement": same, "eval_loss": loss}
    metrics |= {"eval_samples": len(windows), "eval_tokens": len(tokens)}
    return paired.summary("quality") | paired.values("perplexity") | metrics


def _scored_parts(
    inputs: Inputs, logits: np.ndarray
) -> Iterator[Iterator[tuple[np.ndarray, np.ndarray]]]:
    """Yields, for each row, its logits and their target tokens, a few positions at a time."""
    require_finite(logits)
    for ids, mask, own in zip(inputs["input_ids"], inputs["attention_mask"], logits, strict=True):
        places = np.flatnonzero(mask[:-1] & mask[1:])
        parts = np.split(places, range(POSITIONS_AT_ONCE, len(places), POSITIONS_AT_ONCE))
        yield ((own[part], ids[part + 1]) for part in parts)


def _reduced(logits: np.ndarray, targets: np.ndarray, generator: np.random.Generator) -> np.ndarray:
    """Keeps the likeliest tokens, and a sample of the others that stands for them all."""
    import torch

    log_chances, vocabulary = torch.from_numpy(logits).log_softmax(-1), logits.shape[1]
    if vocabulary <= LIKELIEST + SAMPLED:
        tokens, log_weights = torch.arange(vocabulary).expand(len(logits), -1), log_chances
    else:
        top = log_chances.topk(LIKELIEST, sorted=False)
        others = log_chances.exp().scatter_(1, top.indices, 0).cumsum(1)
        points = (np.arange(SAMPLED) + generator.random((len(logits), 1))) / SAMPLED
        drawn = torch.searchsorted(others, others[:, -1:] * torch.from_numpy(points).float())
        tokens = torch.cat([top.indices, drawn], 1)
        each = (others[:, -1:] / SAMPLED).log().expand(-1, SAMPLED)
        log_weights = torch.cat([top.values, each], 1)
    fields: dict[str, np.ndarray] = {
        "loss": -log_chances[range(len(targets)), targets].numpy(),
        "best": logits.argmax(1),
        "tokens": tokens.int().numpy(),
        "log_chances": log_chances.gather(1, tokens).numpy(),
        "log_weights": log_weights.numpy(),
    }
    layout = [(name, values.dtype, values.shape[1:]) for name, values in fields.items()]
    return np.asarray(np.rec.fromarrays(list(fields.values()), dtype=layout))


def _by_token(logits: np.ndarray, baseline: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Returns both losses, a count of 1, the KL divergence and the agreement, for each token."""
    import torch

    log_chances = torch.from_numpy(logits).log_softmax(-1).numpy()
    log_weights = baseline["log_weights"].astype(float)
    gaps = baseline["log_chances"] - np.take_along_axis(log_chances, baseline["tokens"], 1)
    # Adding q - p, which sums to zero, makes no term negative, and so steadies the sampled part.
    weights = np.exp(log_weights)
    divergence = (weights * gaps + (np.exp(log_weights - gaps) - weights)).sum(1)
    losses = -log_chances[range(len(targets)), targets], baseline["loss"]
    same = logits.argmax(1) == baseline["best"]
    return np.stack([*losses, np.ones(len(targets)), divergence, same], 1)
