"""The student's first table: the teacher's states for each token alone, reduced by PCA."""

from collections.abc import Sequence
from typing import Any

import torch

from runner.core import hardware
from runner.core.events import Reporter
from runner.data.batching import chunks
from runner.lookup.rows import IDS, Vocabulary
from runner.networks.calling import forward, to_device
from runner.plugins import Example
from runner.runtime.predictor import Predictor

BATCH_SIZE = 512


def token_vectors(
    network: Any,
    predictor: Predictor,
    vocabulary: Vocabulary,
    rows: Sequence[Example],
    width: int,
    reporter: Reporter,
) -> torch.Tensor:
    """Returns a vector for each row, which is one token between the special ones."""
    place, device = vocabulary.ordinary(rows[0].features[IDS])[0], torch.device("cpu")
    in_bf16 = torch.autocast("cpu", enabled=hardware.trains_faster_in_bf16("cpu"))
    embeddings, outputs = [], []
    for batch in reporter.track("Reading each token", chunks(rows, BATCH_SIZE)):
        inputs = predictor.collate(batch)
        with torch.no_grad(), in_bf16:
            found = forward(network.eval(), to_device(inputs, device), hidden_states=True)
        if not (states := getattr(found, "hidden_states", None)):
            return torch.randn(len(rows), width)  # such a network gives no head start
        embeddings.append(states[0][:, place].float())
        outputs.append(states[-1].float().mean(1))
    # The output tells what a token means for the task, and the embedding what it is like.
    parts = [_standardized(torch.cat(part)) for part in (embeddings, outputs)]
    return _reduced(torch.cat(parts, 1), width)


def _standardized(vectors: torch.Tensor) -> torch.Tensor:
    vectors = vectors - vectors.mean(0)
    return vectors / vectors.square().sum(1).mean().sqrt().clamp(min=1e-8)


def _reduced(vectors: torch.Tensor, width: int) -> torch.Tensor:
    """Returns the principal components. Halfway whitened, the faint ones still count."""
    variances, directions = torch.linalg.eigh(vectors.T @ vectors / len(vectors))
    variances, directions = variances[-width:].clamp(min=1e-8), directions[:, -width:]
    components = vectors @ directions / variances**0.25
    return components / components.std().clamp(min=1e-8)
